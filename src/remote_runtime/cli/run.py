"""`remote-runtime run`."""

import functools
from typing import Annotated, Any

import typer

from remote_runtime import ConfigurationError, Limits, Phase, RunResult, SyncRuntime
from remote_runtime.cli.arguments import file_and_arguments
from remote_runtime.cli.display import Display
from remote_runtime.cli.inputs import check_one_reader, files_from, filtered, stdin_from
from remote_runtime.cli.outputs import deliver, destination_from
from remote_runtime.cli.sent import SentFiles
from remote_runtime.cli.sessions import SessionStore
from remote_runtime.cli.settings import (
    check_packages,
    env_from,
    in_terms_of_flags,
    limits_from,
    mode_from,
    network_from,
    read_only_from,
    split_at_commas,
)
from remote_runtime.cli.source import read_program
from remote_runtime.cli.status import INFRASTRUCTURE_FAILED, MISUSE, MisuseError, status_of
from remote_runtime.cli.step import step_from
from remote_runtime.cli.stop import Stop
from remote_runtime.cli.streams import claim_streams
from remote_runtime.cli.tools import load_tools


def _limit(name: str, meaning: str) -> Any:
    default = Limits.model_fields[name].default
    metavar = {"seconds": "TIME", "bytes": "SIZE"}.get(name.rpartition("_")[2], "N")
    if metavar == "SIZE" and default % 2**20 == 0:
        default = f"{default // 2**20}MiB"
    flag = "--" + name.replace("_", "-")
    return typer.Option(flag, metavar=metavar, help=f"{meaning} Default: {default}.")


def run(
    context: typer.Context,
    file: Annotated[
        str | None, typer.Argument(metavar="FILE", help="The program, or - for stdin.")
    ] = None,
    code: Annotated[
        str | None, typer.Option("-c", "--code", metavar="CODE", help="The program itself.")
    ] = None,
    language: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="python, typescript, javascript or shell. "
            "Default: by the extension, else the shebang, else python.",
        ),
    ] = None,
    mode_name: Annotated[
        str,
        typer.Option(
            "--mode",
            metavar="NAME",
            show_default=False,
            help="function: the last expression is the value. notebook: it is displayed. "
            "script: it is ignored. Default: function.",
        ),
    ] = "function",
    stdin_file: Annotated[
        str | None,
        typer.Option(
            "--stdin", metavar="FILE", help="The program's input, or - for this command's own."
        ),
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--file", metavar="[NAME=]PATH", help="Copy in a file or a folder. Repeatable."
        ),
    ] = None,
    gitignore: Annotated[
        bool, typer.Option("--gitignore", help="Do not copy in what .gitignore names.")
    ] = False,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Do not copy in what matches. Repeatable."),
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="Save the program's files and displays here.")
    ] = None,
    delete: Annotated[
        bool, typer.Option("--delete", help="Delete from --out what the program deleted.")
    ] = False,
    write_git: Annotated[
        bool, typer.Option("--write-git", help="Change a .git that is already in --out.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Leave --out alone, and print its changes as a diff.")
    ] = False,
    tools: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.py", help="Host functions for the program. Repeatable."),
    ] = None,
    session: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Go on with this session's variables and files."),
    ] = None,
    tenant: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose session it is. Default: nobody's.")
    ] = None,
    session_store: SessionStore = None,
    provider: Annotated[
        str | None, typer.Option(metavar="NAME", help="Where to run. Default: local.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the whole result as JSON, and nothing else.")
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Refuse values that would need converting.")
    ] = False,
    network: Annotated[
        bool | None,
        typer.Option("--network/--no-network", help="Let the program connect to any host."),
    ] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HOST[:PORT]",
            help="Let it connect to this host alone, in place of --network. "
            "The default ports are 80 and 443. Repeatable.",
        ),
    ] = None,
    packages: Annotated[
        list[str] | None,
        typer.Option(
            "--package",
            metavar="REQUIREMENT",
            help="Install this for the program, such as polars>=1 or npm:zod@4. Repeatable.",
        ),
    ] = None,
    installable: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN",
            help="Let the program ask for packages of this name, or '*' for any. Repeatable.",
        ),
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[=VALUE]", help="Give the program a variable. Repeatable."),
    ] = None,
    read_only: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Let the program read this path. Repeatable."),
    ] = None,
    preload: Annotated[
        list[str] | None,
        typer.Option(metavar="MODULE", help="Import this before the run starts. Repeatable."),
    ] = None,
    # These are read from `context.params`.
    wall_seconds: Annotated[str | None, _limit("wall_seconds", "Time from its start.")] = None,
    cpu_seconds: Annotated[str | None, _limit("cpu_seconds", "CPU time in all.")] = None,
    linger_seconds: Annotated[str | None, _limit("linger_seconds", "For pending work.")] = None,
    memory_bytes: Annotated[str | None, _limit("memory_bytes", "Resident memory.")] = None,
    output_bytes: Annotated[str | None, _limit("output_bytes", "Logs plus value.")] = None,
    message_bytes: Annotated[str | None, _limit("message_bytes", "One call or reply.")] = None,
    decoded_bytes: Annotated[str | None, _limit("decoded_bytes", "A value, once decoded.")] = None,
    code_bytes: Annotated[str | None, _limit("code_bytes", "The source.")] = None,
    calls: Annotated[str | None, _limit("calls", "Host calls in all.")] = None,
    parallel_calls: Annotated[str | None, _limit("parallel_calls", "Host calls at once.")] = None,
    processes: Annotated[str | None, _limit("processes", "Processes at once.")] = None,
    disk_bytes: Annotated[str | None, _limit("disk_bytes", "Files written.")] = None,
    files_bytes: Annotated[str | None, _limit("files_bytes", "Files and images returned.")] = None,
) -> None:
    """Run a program in a sandbox, and print its output and its value.

    Arguments after -- go to the program.

    Exits with 0 for success, 1 if the program failed, 2 for misuse, and 3 if the sandbox, the
    session store or the installing of a --package failed.
    """
    stop = Stop()
    display = Display(*claim_streams(stop), is_stdout_for_diff=dry_run and not as_json)
    file, args = file_and_arguments(context, file, code)
    try:
        mode = mode_from(mode_name)
        check_one_reader(file, stdin_file)
        step = step_from(session, tenant, session_store, is_dry_run=dry_run)
        runtime = SyncRuntime(
            provider,
            limits=limits_from(context.params),
            network=network_from(network, allow),
            installable=split_at_commas(installable),
            env=env_from(env),
            read_only=read_only_from(read_only, provider),
            preload=preload and ",".join(preload).replace(",", " ").split(),
            session_store=session_store,
        )
        program = read_program(file, code, language, runtime.limits.code_bytes)
        paths = files_from(inputs)
        files = filtered(paths, gitignore, exclude or ())
        bindings = load_tools(tools or ())
        destination = destination_from(
            out,
            delete=delete,
            write_git=write_git,
            dry_run=dry_run,
            is_for_session=step is not None,
        )
        stdin = stdin_from(stdin_file, runtime.limits.message_bytes)
        sent = SentFiles(paths if destination else {}, files)
        with stop.on_signals(), runtime:
            if packages:
                check_packages(runtime, packages, program.language)
            result = _start_sandbox(runtime, tenant, packages, program.language, display, stop)
            execute = runtime.run if step is None else functools.partial(step.run, runtime)
            try:
                result = result or execute(
                    program.code,
                    language=program.language,
                    mode=mode,
                    stdin=stdin,
                    args=args,
                    files=files,
                    bindings=bindings,
                    signal=stop.signal,
                    on_log=None if as_json else display.log,
                    on_output=None if as_json else functools.partial(display.output, mode=mode),
                    strict=strict,
                    packages=packages,
                )
            except (TypeError, ValueError) as error:
                raise _as_misuse_of_flag(error) from None
            if as_json:
                display.whole_result(result)
            else:
                display.ending(result, mode)
            display.notes(result)
            is_delivered = deliver(result, sent, destination, display)
    except (MisuseError, ConfigurationError) as error:
        display.complain(str(error) if isinstance(error, MisuseError) else in_terms_of_flags(error))
        raise typer.Exit(MISUSE) from None
    if stop.explanation:
        display.complain(stop.explanation)
    raise typer.Exit(stop.status or (status_of(result) if is_delivered else INFRASTRUCTURE_FAILED))


def _as_misuse_of_flag(error: Exception) -> MisuseError:
    """Only the files, the session's name and the bindings are left for the runtime to refuse."""
    message = str(error)
    if message.startswith(("files:", "files[")):
        return MisuseError("--file" + message.removeprefix("files"))
    if message.startswith("a session's name"):
        return MisuseError(f"--session: {message}")
    return MisuseError(f"--tools: {message}")


def _start_sandbox(
    runtime: SyncRuntime,
    tenant: str | None,
    packages: list[str] | None,
    language: str,
    display: Display,
    stop: Stop,
) -> RunResult | None:
    """Spin until the sandbox is up, and has the packages. Return the result of a failure."""
    if not display.can_spin:
        return None
    # An empty program ends as soon as the sandbox is ready, and leaves it for the real one.
    # It runs outside the session, which would save it and give it the real step's notes.
    has_packages = bool(packages or runtime.packages)
    with display.spinner("Installing packages" if has_packages else "Starting the sandbox"):
        result = runtime.run(
            "",
            language=language if has_packages else "python",  # Each has packages of its own.
            tenant=tenant,
            packages=packages,
            signal=stop.signal,
        )
    return result if result.error and result.error.phase is not Phase.PROGRAM else None
