"""The commands `convert` and `export`."""

from typing import Annotated

from typer import Argument, Context, Option, Typer

from geistmed.cli import options, output

app = Typer()

Out = Annotated[str, Argument(help="The folder to write.")]


@app.command()
@options.sharing(options.Reading)
def convert(
    context: Context,
    source: options.Model,
    out: Out,
    to: Annotated[
        str | None, Option(help="farsight (the default), longformer or nystromformer.")
    ] = None,
    max_length: Annotated[
        int | None, Option(help="The longest document, in tokens. 8192 unless given.")
    ] = None,
    window: Annotated[
        int | None, Option(help="The attention window, in tokens. 512 unless given.")
    ] = None,
    calibrate: Annotated[
        str | None,
        Option(
            metavar="CORPUS",
            help="Long texts on which to choose the far heads. Built-in texts unless given.",
        ),
    ] = None,
    far_heads: Annotated[
        int | None,
        Option(help="How many heads see past their window. A seventh of all unless given."),
    ] = None,
    device: Annotated[str, Option(help="Where to calibrate: auto, cpu, cuda or mps.")] = "auto",
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Turn a BERT or RoBERTa checkpoint into a model for long documents."""
    from geistmed import ConvertSettings, convert

    result = convert(options.settings(ConvertSettings, context))
    if json:
        return output.say_json(result)
    output.say(f"Wrote a {result.architecture} for {result.max_length:,} tokens to {result.out}.")
    output.say(f"Largest difference from the source's outputs: {result.max_difference:.1e}")
    if calibration := result.calibration:
        output.say(
            f"Held-out masked-word loss: {calibration.loss_in_windows:.3f} in windows, "
            f"{calibration.loss_with_far_heads:.3f} with far heads (standard error of the "
            f"difference {calibration.standard_error:.3f}). "
            f"Far heads kept: {calibration.far_heads}."
        )
    for note in result.notes:
        output.say(note)


@app.command()
@options.sharing(options.Reading)
def export(
    context: Context,
    model: options.Model,
    out: Out,
    to: Annotated[
        str, Option(help="onnx; or stock, for a Longformer that needs no remote code.")
    ] = "stock",
    int8: Annotated[
        bool, Option("--int8", help="For onnx: faster, and a little less exact.")
    ] = False,
    check: Annotated[
        str | None,
        Option(metavar="DATA", help="Texts on which to compare int8. Built-in unless given."),
    ] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Write a model for ONNX Runtime, or a Longformer as a stock checkpoint."""
    from geistmed import ExportSettings, export

    result = export(options.settings(ExportSettings, context))
    if json:
        return output.say_json(result)
    kind = "an ONNX model" if to.lower() == "onnx" else "a stock Longformer"
    output.say(f"Wrote {kind} to {result.out}.")
    output.say(f"Largest difference from the model's outputs in fp32: {result.max_difference:.1e}")
    if result.agreement is not None:
        output.say(f"In int8, {result.agreement:.1%} of the predictions agree with the model's.")
    for note in result.notes:
        output.say(note)
