"""The `distcat` command: arguments and printing."""

import atexit
import gc
import json
import signal
import sys
import traceback
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

import distcat
from distcat.errors import Cancelled, DistcatError, UsageError
from distcat.storage.urls import absolute, redact, scheme

app = typer.Typer(
    help="Sort an unlabelled image archive into categories, on this machine or a Dask cluster.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

RunFolder = Annotated[str, typer.Argument(metavar="RUN", help="The run's folder or URL.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Workers = Annotated[int | None, typer.Option(metavar="N", help="Local worker processes.  [default: one a core]")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use this Dask cluster.")]
Device = Annotated[str | None, typer.Option(metavar="auto|cpu|cuda", help="Where the network runs.  [default: auto]")]
Detach = Annotated[bool, typer.Option("--detach", help="Leave the job running on the cluster, and return.")]
ReplaceSources = Annotated[bool, typer.Option("--replace-sources", help="Make these the only sources. Edits are kept.")]
Preset = Annotated[str | None, typer.Option(metavar="NAME", help="default, fast, best, classic or paper.")]
Model = Annotated[str | None, typer.Option(metavar="NAME_OR_DIR", help="A vision transformer, by hub name or folder.")]
TextModel = Annotated[str | None, typer.Option(metavar="NAME_OR_DIR", help="SigLIP weights, by hub name or folder.")]
Exclude = Annotated[
    list[str] | None,
    typer.Option(metavar="PATTERN", help="Leave out files and folders, such as '*.png' or 2019/raw. May be repeated."),
]
IncludeClutter = Annotated[
    bool | None,
    typer.Option(
        "--include-clutter/--skip-clutter",
        help="Thumbnail folders, recycle bins, ._ files and the like.  [default: skip]",
        show_default=False,
    ),
]
Embeddings = Annotated[
    str | None, typer.Option(metavar="FILE.parquet", help="Your own vectors, in the columns `path` and `embedding`.")
]
_NO_DRY_RUN = "--dry-run measures a backbone's work, and --embeddings needs none. Leave --dry-run out."
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Estimate time, storage and memory from a sample. Writes nothing.")
]
_LISTED = 200  # categories or classes printed
_SOURCES = "Folders, files, patterns, tar, zip or Parquet files, lists of paths, or URLs of these."


def _version(asked: bool) -> None:
    if asked:
        print(f"distcat {distcat.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def run(
    sources: Annotated[list[str] | None, typer.Argument(metavar="[SOURCE]...", help=_SOURCES)] = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="RUN", help="Folder or URL for the run.")
    ] = None,
    k: Annotated[
        str | None, typer.Option("-k", metavar="N|auto", help="Number of categories.  [default: auto]")
    ] = None,
    granularity: Annotated[str | None, typer.Option(metavar="coarser|normal|finer", help="Level for -k auto.")] = None,
    preset: Preset = None,
    model: Model = None,
    embeddings: Embeddings = None,
    job: Annotated[str | None, typer.Option(metavar="FILE.toml", help="Read settings and sources from a file.")] = None,
    changes: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting.")] = None,
    exclude: Exclude = None,
    include_clutter: IncludeClutter = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    device: Device = None,
    detach: Detach = False,
    replace_sources: ReplaceSources = False,
    afresh: Annotated[bool, typer.Option("--afresh", help="Sort the images that `add` placed with the rest.")] = False,
    dry_run: DryRun = False,
) -> None:
    """Sort images into categories, resume a run, or cut it again.

    A run remembers its sources, exclusions and settings, so `distcat run -o RUN -k 30` needs no more than that.
    If the images have changed, it sorts them all afresh. `distcat add RUN` keeps the categories.
    """
    from distcat.presets import parse_assignments

    chosen: dict[str, Any] = {
        "granularity": granularity,
        "preset": preset,
        "model": model,
        "job": job,
        "device": device,
    }
    chosen |= {"settings": parse_assignments(changes or []), "workers": workers, "scheduler": scheduler}
    chosen |= {"exclude": exclude or None, "include_clutter": include_clutter, "replace_sources": replace_sources}
    if dry_run and embeddings:
        raise UsageError(_NO_DRY_RUN)
    if dry_run:
        print(distcat.estimate(sources, output, k, **chosen))
    else:
        _print_status(
            distcat.categorize(sources, output, k, detach=detach, afresh=afresh, embeddings=embeddings, **chosen)
        )


@app.command()
def demo(
    output: Annotated[str, typer.Option("--output", "-o", metavar="RUN", help="Folder for the run.")] = "distcat-demo",
    preset: Preset = None,
    model: Model = None,
    workers: Workers = None,
) -> None:
    """Make a small archive of photographs in RUN/photos, and sort it."""
    from distcat.demo import start_demo

    if scheme(absolute(output)):
        raise UsageError("The demo makes its photographs on this machine. Give -o a local folder.")
    photos = start_demo(Path(absolute(output)))
    done = distcat.categorize(photos, output, preset=preset, model=model, workers=workers)
    _print_status(done)
    print(f"Accuracy against the folders of {photos}, which the job never saw: {done.evaluate()['accuracy']:.2f}")


@app.command()
def status(
    run: RunFolder,
    as_json: AsJson = False,
    wait: Annotated[
        bool, typer.Option("--wait", help="Return when the job ends, with exit status 0 only if it finished.")
    ] = False,
) -> None:
    """Show whether a job is running, finished, failed, cancelled or dead."""
    opened = distcat.Run(run)
    found = opened.wait() if wait else opened.status()
    print(json.dumps(found, indent=2)) if as_json else _print_status(opened, found)
    if wait and found["state"] != "finished":
        raise typer.Exit((Cancelled if found["state"] == "cancelled" else DistcatError).exit_status)


@app.command()
def cancel(run: RunFolder) -> None:
    """Stop the job that is running on RUN. Finished work is kept."""
    opened = distcat.Run(run)
    if not opened.cancel():
        print("No job is running.")
    _print_status(opened)


@app.command()
def evaluate(
    run: RunFolder,
    labels: Annotated[str | None, typer.Option(metavar="FILE.csv", help="Paths and their classes.")] = None,
    suspects: Annotated[
        str | None, typer.Option(metavar="FILE.csv", help="List the labels most likely to be wrong there.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare the categories with known classes: by default a data set's own labels, or each image's folder."""
    opened = distcat.open_run(run)
    measures = opened.evaluate(labels)
    if suspects is not None:
        measures["suspects"] = int((opened.suspects(labels, suspects)["score"] > 0).sum())
    if as_json:
        print(json.dumps(measures, indent=2))
        return
    for name, value in measures.items():
        print(f"{name:<20}{value:.4f}" if isinstance(value, float) else f"{name:<20}{value:,}")
    if suspects is not None:
        print(f"Suspects: {redact(absolute(suspects))}")


@app.command()
def add(
    run: RunFolder,
    sources: Annotated[list[str] | None, typer.Argument(metavar="[SOURCE]...", help=_SOURCES)] = None,
    embeddings: Embeddings = None,
    exclude: Exclude = None,
    include_clutter: IncludeClutter = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    device: Device = None,
    detach: Detach = False,
    replace_sources: ReplaceSources = False,
    dry_run: DryRun = False,
) -> None:
    """Place new images among the categories, which stay as they are.

    It looks in the sources that the run remembers, and in any that you name.
    """
    chosen: dict[str, Any] = {"workers": workers, "scheduler": scheduler, "device": device}
    chosen |= {"exclude": exclude, "include_clutter": include_clutter, "replace_sources": replace_sources}
    if dry_run and embeddings:
        raise UsageError(_NO_DRY_RUN)
    if dry_run:
        print(distcat.Run(run).estimate_add(sources, **chosen))
    else:
        _print_status(distcat.Run(run).add(sources, detach=detach, embeddings=embeddings, **chosen))


@app.command()
def similar(
    run: RunFolder,
    image: Annotated[str, typer.Argument(metavar="IMAGE", help="Any picture, in the archive or not.")],
    n: Annotated[int, typer.Option("-n", metavar="N", help="How many to list.")] = 10,
    as_json: AsJson = False,
) -> None:
    """List the images most like a picture: score, category and path."""
    _print_matches(distcat.open_run(run).similar(image, n), as_json)


@app.command()
def search(
    run: RunFolder,
    text: Annotated[str, typer.Argument(metavar="TEXT", help='What to look for, such as "a red boat".')],
    n: Annotated[int, typer.Option("-n", metavar="N", help="How many to list.")] = 10,
    as_json: AsJson = False,
    text_model: TextModel = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """List the images that a text describes best: score, category and path.

    The first search of a run takes minutes, and downloads an image-text model (813 MB). Later ones take seconds.
    """
    found = distcat.open_run(run).search(text, n, text_model=text_model, workers=workers, scheduler=scheduler)
    _print_matches(found, as_json)


@app.command()
def name(
    run: RunFolder,
    vocabulary: Annotated[
        str | None, typer.Option(metavar="A,B,C|FILE", help="Your own words, in place of the built-in ones.")
    ] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Take the suggested names away.")] = False,
    text_model: TextModel = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Suggest a name for each category. Your own names stay.

    The first use downloads an image-text model (813 MB).
    """
    opened = distcat.open_run(run)
    opened.name(vocabulary, clear=clear, text_model=text_model, workers=workers, scheduler=scheduler)
    sizes = opened.table().value_counts(["category", "name", "other_names"])
    for (number, given, others), size in sizes.head(0 if clear else _LISTED).items():
        print(f"{number:>5} {size:>9,}  {given}" + (f"  (or {others})" if others else ""))
    _print_status(opened)


@app.command()
def classify(
    run: RunFolder,
    classes: Annotated[
        str | None,
        typer.Option(metavar="A,B,C|FILE", help="The classes' names. Needs an image-text model (813 MB)."),
    ] = None,
    examples: Annotated[
        list[str] | None,
        typer.Option(metavar="FOLDER|LABELS.csv", help="A folder for each class, or paths and labels. Repeatable."),
    ] = None,
    use_moves: Annotated[bool, typer.Option("--use-moves", help="Count the images you moved as examples.")] = False,
    to_label: Annotated[int, typer.Option(metavar="N", help="How many images to list for labelling next.")] = 50,
    text_model: TextModel = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Sort the images into your own classes, by their names, by labelled examples or by both.

    Images that fit none stay in their categories. It replaces the last classify, and `distcat edit --undo` takes it
    back. With no classes and no examples, it only lists images to label.
    """
    opened = distcat.open_run(run)
    chosen: dict[str, Any] = {"text_model": text_model, "workers": workers, "scheduler": scheduler}
    found = opened.classify(classes, examples, use_moves=use_moves, to_label=to_label, **chosen)
    if found["classes"]:
        for given, size in sorted(found["classes"].items(), key=lambda item: -item[1])[:_LISTED]:
            print(f"{size:>9,}  {given}")
        print(f"{found['outside']:>9,}  in none of the classes")
        _print_status(opened)
    if found["to_label"]:
        again = ", with the same --classes" if classes else ""
        print(
            f"Most worth labelling: {found['to_label']}\nFill in its `label` column, and give it to --examples{again}."
        )


@app.command()
def review(
    run: RunFolder,
    port: Annotated[
        int, typer.Option(metavar="N", help="On 127.0.0.1.  [default: a free one]", show_default=False)
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in your browser.")] = True,
    text_model: TextModel = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Look through a run and correct it, in your browser. Each edit goes into the run at once.

    The page is served to this machine alone, at an address with a secret token. Ctrl-C ends it.
    """
    opened = distcat.open_run(run)
    with opened.review(port=port, text_model=text_model, workers=workers, scheduler=scheduler) as served:
        with suppress(KeyboardInterrupt):
            print(f"Reviewing {opened.location} at\n\n    {served.url}\n\nCtrl-C ends it.", flush=True)
            if browser:
                served.open_browser()
            served.wait()
        print("Stopping. Every edit is in the run.", file=sys.stderr)
    _print_status(opened)


@app.command()
def edit(
    run: RunFolder,
    edits: Annotated[
        str | None, typer.Argument(metavar="[EDITS.json]", help="Saved from the report, or written by hand.")
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Take back the latest edits that are in force.")] = False,
    take_back: Annotated[int | None, typer.Option(metavar="N", help="Take back the edit of this number.")] = None,
    history: Annotated[bool, typer.Option("--history", help="List the applied edits, with their numbers.")] = False,
) -> None:
    """Rename, merge, split and discard categories, and move and discard images, in the tables and the report."""
    if (edits is not None) + undo + (take_back is not None) + history != 1:
        raise UsageError("Give one of these: a file of edits, such as edits.json, --undo, --take-back N or --history.")
    opened = distcat.open_run(run)
    if history:
        for one in (applied := opened.history()):
            print(f"{one['edit']:>5}  {one['time'] or '':<20}  {one['state']:<10}  {one['what']}")
        if not applied:
            print("No edit has been applied.")
    else:
        _print_status(opened.undo(take_back) if edits is None else opened.edit(edits))


@app.command()
def export(
    run: RunFolder,
    folders: Annotated[
        str | None, typer.Option(metavar="DIR", help="A new folder or URL, or this run's earlier export.")
    ] = None,
    embeddings: Annotated[
        str | None, typer.Option(metavar="FILE.parquet", help="Write each image's path and vector.")
    ] = None,
    per_category: Annotated[
        int | None, typer.Option(metavar="N", help="Only N varied, confident images of each category.")
    ] = None,
    copy: Annotated[bool, typer.Option("--copy", help="Copy local files too, instead of linking to them.")] = False,
    drop_duplicates: Annotated[bool, typer.Option("--drop-duplicates", help="Only the copy to keep.")] = False,
    min_confidence: Annotated[float, typer.Option(metavar="0..1", help="Leave out images below this.")] = 0.0,
    validation: Annotated[float, typer.Option(metavar="SHARE", help="Split into train/ and val/.")] = 0.0,
) -> None:
    """Write a folder of images for each category, as torchvision's ImageFolder reads them, or the embeddings."""
    if folders is None and embeddings is None:
        raise UsageError("Say what to export: --folders DIR, --embeddings FILE.parquet, or both.")
    if folders is None and (copy or drop_duplicates or min_confidence or validation or per_category is not None):
        raise UsageError("--embeddings writes every image's vector, and the other options go with --folders DIR.")
    opened = distcat.open_run(run)
    if folders is not None:
        chosen: dict[str, Any] = {"copy": copy, "drop_duplicates": drop_duplicates, "per_category": per_category}
        counts = opened.export(folders, min_confidence=min_confidence, validation=validation, **chosen)
        print(f"{_sorted_into(counts['images'], counts['categories'])}: {redact(absolute(folders))}")
    if embeddings is not None:
        print(f"{_counted(opened.export_embeddings(embeddings), 'embedding')}: {redact(absolute(embeddings))}")


@app.command()
def study(
    job: Annotated[str, typer.Argument(metavar="JOB.toml", help="A study file, such as those in jobs/papers/.")],
    output: Annotated[str, typer.Option("--output", "-o", metavar="DIR", help="Folder or URL for the study.")],
    images: Annotated[str | None, typer.Option(metavar="FOLDER", help="A folder of class folders.")] = None,
    backgrounds: Annotated[str | None, typer.Option(metavar="FOLDER", help="Randomise the images onto these.")] = None,
    repeats: Annotated[int | None, typer.Option(metavar="N", help="Repeats of each grid point.")] = None,
    preset: Preset = None,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, or an axis: KEY=A,B,C.")
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Measure a grid of settings against known classes, with repeats. The same command resumes."""
    from distcat.presets import parse_assignments

    chosen: dict[str, Any] = {"images": images, "backgrounds": backgrounds, "repeats": repeats, "preset": preset}
    settings = parse_assignments(changes or [])
    done = distcat.run_study(job, output, settings=settings, workers=workers, scheduler=scheduler, **chosen)
    print(done.summary, "", *done.files, sep="\n")


def _print_matches(found: list[dict[str, Any]], as_json: bool) -> None:
    lines = ("{score:.4f}\t{category}\t{path}".format_map(match) for match in found)
    print(json.dumps(found, indent=2) if as_json else "\n".join(lines))


def _counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def _sorted_into(images: int, categories: int) -> str:
    return f"{_counted(images, 'image')} in {_counted(categories, 'category', 'categories')}"


def _print_status(run: "distcat.Run", status: dict[str, Any] | None = None) -> None:
    status, where = status or run.status(), run.location
    counts = "{done:,}/{total:,} {unit}".format_map(status) if status["total"] else ""
    stage = " ".join(filter(None, [status["stage"], counts]))
    if status["state"] == "running":
        left = "" if status["seconds_left"] is None else f", {timedelta(seconds=round(status['seconds_left']))} left"
        print(f"running: {stage}{left}\n`distcat status {where}` follows it, and `distcat cancel {where}` stops it.")
    elif status["state"] != "finished":
        print(f"{status['state']} in {stage or 'scan'}" + (f": {status['error']}" if status["error"] else ""))
        if status["log"]:
            print(f"Log: {status['log']}")
        again = f"The same `distcat {'study' if status['study'] else status['command']}` command"
        print(f"`{status['resume']}` resumes." if status["resume"] else f"{again} resumes.")
    elif status["study"]:
        print(f"finished: the study's tables are in {where}")
    elif result := status["result"]:
        print(f"finished: {_sorted_into(result['ok'], result['categories'])}")
        used = f"{result['ok']:,} used ({_counted(result['duplicates'], 'duplicate')})"
        print(
            f"{_counted(result['files'], 'file')}: {used}, {result['skipped']:,} skipped, {result['failed']:,} failed"
        )
        if discarded := result.get("discarded"):
            print(f"Discarded, and left out of exports: {_counted(discarded, 'image')}")
        if kinds := result.get("unsupported"):
            print("Skipped as unsupported: " + ", ".join(f"{count:,} {kind}" for kind, count in kinds.items()))
        if result["levels"]:
            levels = ", ".join(f"{k:,} {name}" for name, k in result["levels"].items())
            before = ", before your edits" if result.get("edited") else ""
            print(f"Plausible numbers of categories{before} (--granularity): {levels}")
        if result.get("weak"):
            print("The structure is weak: many images fit their category poorly. Look at the report before you use it.")
        print(f"Table:  {where}/categories.csv\nReport: {where}/report/index.html")
        print(f"`distcat review {where}` shows it with the originals, and applies your edits at once.")
        if result.get("pictures", True) and not result.get("named"):
            print(f"`distcat name {where}` suggests a name for each category.")
    else:
        print(f"run.json is missing. Run `distcat run SOURCE... -o {where}` with every source of the run.")


def main() -> None:
    # The libraries hold millions of objects. Searching them for cycles would add a second to each end of a job.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.excepthook = _redacted_traceback
    try:
        app(windows_expand_args=False)  # Or --exclude '*.png' would become the working folder's file names.
    except DistcatError as error:
        print(f"Error: {redact(str(error))}", file=sys.stderr)
        sys.exit(error.exit_status)
    except SystemExit as end:
        if end.code == 128 + signal.SIGINT:
            print("Stopped. Finished work is kept, and the same command resumes.", file=sys.stderr)
        raise


def _redacted_traceback(kind: type[BaseException], error: BaseException, trace: object) -> None:
    print(redact("".join(traceback.format_exception(error))), end="", file=sys.stderr)
