"""`geistmed export`: a model in a form that runs without geistmed's modelling code."""

from geistmed.cards.history import History
from geistmed.claims import claim_folder, claiming
from geistmed.conversions.settings import ExportResult, ExportSettings
from geistmed.conversions.stock_export import export_stock
from geistmed.data.locations import input_paths
from geistmed.errors import require_extra
from geistmed.hub.locate import locate

__all__ = ["ExportResult", "ExportSettings", "export"]


@claiming()
def export(settings: ExportSettings) -> ExportResult:
    """Write a model for ONNX Runtime, or a geistmed Longformer as transformers' own class.

    The export's outputs are compared with the model's, and nothing is written if they differ.

    Args:
        settings: The model, the folder to write, and the kind of export.

    Example:
        >>> result = export(ExportSettings("tagger", "tagger-onnx", to="onnx"))
        >>> Predictor(result.out)("Frau Berg kam am 3.4.2024.").entities
    """
    inputs = input_paths(settings.check)
    out = claim_folder(settings.out, settings.overwrite, inputs, settings.model)
    located = locate(settings.model)
    history = History.inherit(located.folder, located.hub_id, located.revision)
    if settings.to.lower() == "stock":
        return export_stock(located, history, out)
    require_extra("onnx", "onnx", "onnxscript")
    from geistmed.conversions.onnx.export import export_onnx

    return export_onnx(located, history, out, settings)
