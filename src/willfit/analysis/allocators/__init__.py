"""Models of the frameworks' allocators. The rest of analysis knows them as an `AllocatorModel`."""

from willfit.analysis.allocators.bfc import BfcModel
from willfit.analysis.allocators.caching import CachingModel
from willfit.analysis.allocators.model import AllocatorModel
from willfit.formats.capture import AllocatorSettings


def model_of(settings: AllocatorSettings) -> AllocatorModel:
    return BfcModel(settings) if settings.bfc else CachingModel(settings)
