"""Notes the sizes of the images that a program reads, and shrinks them as they are read."""

from __future__ import annotations

from functools import wraps
from typing import Any

from ...protocol.records.setting_sources import ImageRead
from ..runtime.imports import ImportWatcher
from ..runtime.session import Session

_MULTIPLE = 8  # many networks need it
_MOST_SIZES = 200


def shrunk(width: int, height: int, longest: int) -> tuple[int, int]:
    if max(width, height) <= longest:
        return width, height
    scale = longest / max(width, height) / _MULTIPLE
    return _MULTIPLE * max(1, round(width * scale)), _MULTIPLE * max(1, round(height * scale))


def watch_images(session: Session, imports: ImportWatcher) -> None:
    seen: set[tuple[int, int]] = set()

    def new_size(width: int, height: int) -> tuple[int, int] | None:
        if (
            session.settings.finds_settings
            and (width, height) not in seen
            and len(seen) < _MOST_SIZES
        ):
            seen.add((width, height))
            session.write(ImageRead(width, height))
        size = shrunk(width, height, session.settings.longest_side or max(width, height))
        return None if size == (width, height) else size

    def pillow(module: Any) -> None:
        original = module.open

        @wraps(original)
        def open_and_shrink(*arguments: Any, **keywords: Any) -> Any:
            image = original(*arguments, **keywords)
            size = new_size(*image.size)
            return image.resize(size, 0) if size else image

        module.open = open_and_shrink

    def opencv(module: Any) -> None:
        original = module.imread

        def read_and_shrink(*arguments: Any, **keywords: Any) -> Any:
            image = original(*arguments, **keywords)
            size = image is not None and new_size(image.shape[1], image.shape[0])
            return module.resize(image, size, interpolation=0) if size else image

        module.imread = read_and_shrink

    def torchvision(module: Any) -> None:
        original = module.decode_image

        @wraps(original)
        def decode_and_crop(*arguments: Any, **keywords: Any) -> Any:
            image = original(*arguments, **keywords)
            size = new_size(image.shape[-1], image.shape[-2])
            return image[..., : size[1], : size[0]].contiguous() if size else image

        module.decode_image = decode_and_crop

    imports.watch("PIL.Image", pillow)
    imports.watch("cv2", lambda module: opencv(module) if hasattr(module, "imread") else None)
    imports.watch("torchvision.io.image", torchvision)
