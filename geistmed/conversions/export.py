"""`geistmed export`."""

from geistmed.cards.history import History
from geistmed.checkpoints.locate import locate
from geistmed.claims import claim_folder, claiming
from geistmed.conversions.onnx.export import export_onnx
from geistmed.conversions.settings import ExportResult, ExportSettings
from geistmed.conversions.stock_export import export_stock
from geistmed.data.locations import input_paths

__all__ = ["ExportResult", "ExportSettings", "export"]


@claiming()
def export(settings: ExportSettings) -> ExportResult:
    """Write a model for ONNX Runtime, or a Longformer of ours as a stock one."""
    out = claim_folder(
        settings.out, settings.overwrite, input_paths(settings.check), settings.model
    )
    located = locate(settings.model)
    history = History.inherit(located.folder, located.hub_id, located.revision)
    if settings.to.lower() == "onnx":
        return export_onnx(located, history, out, settings)
    return export_stock(located, history, out)
