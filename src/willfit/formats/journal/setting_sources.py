"""Where one process was seen to get its settings from. Like the journal, it is never saved."""

from dataclasses import dataclass, field

from willfit.formats.journal.handlers import reads
from willfit.protocol.records.setting_sources import (
    CacheFound,
    ConfigRead,
    DefaultKey,
    DefaultKeyword,
    Flag,
    ImageRead,
    ModuleLoaded,
    Parser,
)


@dataclass
class SettingSources:
    stage: str = ""
    arguments: list[str] = field(default_factory=list)  # the interpreter's
    directory: str = ""
    is_root: bool = False
    parsers: list[Parser] = field(default_factory=list)
    configs: list[str] = field(default_factory=list)
    default_keys: list[DefaultKey] = field(default_factory=list)
    default_keywords: list[DefaultKeyword] = field(default_factory=list)
    caches: list[str] = field(default_factory=list)  # what it looked for, and found
    modules: list[ModuleLoaded] = field(default_factory=list)
    images: list[ImageRead] = field(default_factory=list)

    @reads
    def _parser(self, record: Parser) -> None:
        self.parsers.append(record._replace(flags=[Flag(*flag) for flag in record.flags]))

    @reads
    def _config_read(self, record: ConfigRead) -> None:
        self.configs.append(record.path)

    @reads
    def _default_key(self, record: DefaultKey) -> None:
        self.default_keys.append(record)

    @reads
    def _default_keyword(self, record: DefaultKeyword) -> None:
        self.default_keywords.append(record)

    @reads
    def _cache_found(self, record: CacheFound) -> None:
        self.caches.append(record.path)

    @reads
    def _module_loaded(self, record: ModuleLoaded) -> None:
        self.modules.append(record)

    @reads
    def _image_read(self, record: ImageRead) -> None:
        self.images.append(record)
