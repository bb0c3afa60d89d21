"""Write a checkpoint as a model to serve: `python -m rwx_lightning.export run_dir=RUN output=FOLDER`."""

from typing import Any

from rwx_lightning.command import command
from rwx_lightning.console import tell
from rwx_lightning.errors import InputError
from rwx_lightning.files import whole_file
from rwx_lightning.run_folder import RunFolder
from rwx_lightning.settings.common import validated
from rwx_lightning.settings.exporting import ExportSettings


@command("export")
def main(config: dict[str, Any]) -> None:
    settings = validated(ExportSettings, **config)
    folder = RunFolder(settings.run_dir)
    output = settings.output.absolute()
    checkpoint = folder.find_checkpoint(settings.checkpoint)
    if output.exists() and (output.is_file() or any(output.iterdir())):
        raise InputError(f"output: {output} is not empty; name a new folder.")
    if settings.format == "adapter" and folder.read_config()["peft"]["name"] == "none":
        raise InputError("format: this run trained all weights and has no adapter; use format=merged.")

    # Imported late, so that the checks above answer at once.
    from rwx_lightning.models import loading
    from rwx_lightning.running.exporting.hub import Repository
    from rwx_lightning.running.exporting.writing import export

    repository = Repository(settings.push_to, settings.private) if settings.push_to else None
    loading.quiet_transformers()
    with whole_file(output) as draft:
        serving = export(checkpoint, folder.history(), draft, merge=settings.format == "merged", dtype=settings.dtype)
    tell(f"Exported {checkpoint.name} to {output}, and checked it against the checkpoint. Serve it with:")
    for line in [*serving.command(str(output)).splitlines(), *serving.notes()]:
        tell(line)
    if repository:
        tell(f"Pushed to {repository.push(output)}")


if __name__ == "__main__":
    main()
