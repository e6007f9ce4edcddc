import json

from tests.cli.command import WAITS, on_terminal

HIDE_CURSOR, SHOW_CURSOR, ERASE_LINE = b"\x1b[?25l", b"\x1b[?25h", b"\x1b[2K"
SPINNER = b"Starting the sandbox"
HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m\x08\x7f[red]é[/nothing]\t."
DISARMED = "\\x1b]0;title\\x07\\x1b[2J\\x9b31m\\x08\\x7f[red]é[/nothing]\t."


def after_spinner(terminal):
    _, restored, rest = terminal.shown.partition(SHOW_CURSOR)
    assert restored
    return rest.partition(ERASE_LINE)[2].decode()


def test_the_spinner_shows_while_the_sandbox_starts_and_is_then_erased(e2b_standin):
    creation = e2b_standin.hold("create")
    with on_terminal("-c", "print('hello'); 42", "--provider", "e2b") as terminal:
        terminal.wait_for(SPINNER)
        assert HIDE_CURSOR in terminal.shown
        assert SHOW_CURSOR not in terminal.shown
        creation.release()
        assert terminal.finish() == 0
    assert after_spinner(terminal) == "hello\r\n42\r\n"


def test_a_failure_to_start_is_reported_after_the_spinner(e2b_standin):
    e2b_standin.fail("create", 401)
    with on_terminal("-c", "1", "--provider", "e2b") as terminal:
        assert terminal.finish() == 3
    assert after_spinner(terminal).startswith("remote-runtime: worker-exit (setup): ")


def test_ctrl_c_under_the_spinner_restores_the_cursor_and_leaves_no_sandbox(e2b_standin):
    creation = e2b_standin.hold("create")
    with on_terminal("-c", "1", "--provider", "e2b") as terminal:
        terminal.wait_for(SPINNER)
        terminal.type(b"\x03")
        terminal.wait_for(SHOW_CURSOR)
        creation.release()
        assert terminal.finish() == 130
    assert e2b_standin.running == []


def test_ctrl_c_aborts_a_running_program():
    with on_terminal("-c", WAITS) as terminal:
        terminal.wait_for(b"ready\r\n")
        terminal.type(b"\x03")
        assert terminal.finish() == 130
    assert after_spinner(terminal) == "ready\r\n^Cremote-runtime: stopped by SIGINT\r\n"


def test_a_typed_program_ends_at_one_ctrl_d():
    with on_terminal("-") as terminal:
        terminal.type(b"6 * 7\n\x04")
        assert terminal.finish() == 0
    assert after_spinner(terminal) == "42\r\n"


def test_logs_and_errors_cannot_drive_the_terminal():
    code = f"import sys; s = {HOSTILE!a}\nprint(s); print(s, file=sys.stderr)\nraise OSError(s)"
    with on_terminal("-c", code) as terminal:
        assert terminal.finish() == 1
    shown = after_spinner(terminal)
    assert shown.count(DISARMED) == 3
    assert not set(shown) & set("\x1b\x07\x9b\x08\x7f")


def test_a_carriage_return_cannot_hide_what_came_before():
    with on_terminal("-c", r"print('one\r\ntwo\rthree\r', end='')") as terminal:
        assert terminal.finish() == 0
    assert after_spinner(terminal) == "one\r\ntwo\r\nthree\r\n"


def test_json_cannot_drive_the_terminal_and_stays_exact():
    with on_terminal("-c", ascii(HOSTILE), "--json") as terminal:
        assert terminal.finish() == 0
    shown = after_spinner(terminal)
    assert json.loads(shown)["value"] == HOSTILE
    assert not set(shown) & set("\x1b\x07\x9b\x08\x7f")
