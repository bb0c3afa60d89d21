"""Show what a sessions file would train: `python -m rwx_lightning.preview data.path=FILE model.name=MODEL`."""

from typing import Any

from rwx_lightning.command import command
from rwx_lightning.errors import InputError
from rwx_lightning.objectives import objective_named
from rwx_lightning.settings.common import validated
from rwx_lightning.settings.previewing import PreviewSettings
from rwx_lightning.tokenizing.sources import require_files


@command("preview")
def main(config: dict[str, Any]) -> None:
    settings = validated(PreviewSettings, **config)
    require_files(settings.data)
    name = settings.loss.objective
    if objective_named(name).reads_pairs:
        raise InputError(f"loss.objective: preview shows what is imitated and corrected; leave out +experiment={name}.")
    if settings.html and settings.html.suffix.lower() not in (".html", ".htm"):
        raise InputError("html: name a file that ends in .html, or null for none.")

    from rwx_lightning.previewing.previewer import preview  # Late, so that the checks above answer at once.

    preview(settings)


if __name__ == "__main__":
    main()
