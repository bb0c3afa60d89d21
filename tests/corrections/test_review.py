"""`review`: the real Potato in a real browser, and what is made of its annotations."""

import json
import re
import shutil
import sys
from contextlib import contextmanager
from functools import partial

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

from rwx_lightning import review as command
from rwx_lightning.corrections.diffs import character_runs, word_runs
from rwx_lightning.corrections.potato import serving
from rwx_lightning.corrections.potato.config import LAST_PAGE_ID, without_joiners
from rwx_lightning.logs.formats.potato.actions import action_of, read_action
from rwx_lightning.logs.reader import Reader
from rwx_lightning.routing.turns import trained_turns
from rwx_lightning.sessions.schema import Message
from tests.commands import finish, in_process, lines, program, refusal, rows, start
from tests.samples import PUBLIC_DATA, SEARCH, answer, call, hinted, needs_public_data, result, session, user, write

MARKUP = "</SCRIPT><img src=x onerror=alert.missing.field> {{ 7 * 7 }} <!-- <script>"
TYPO = session(
    "typo",
    {"role": "system", "content": "Be brief."},
    user(f"The weather? {MARKUP}"),
    call('{"queyr": "SF weather"}', reasoning_content="Look it up."),
    result(f"unexpected argument {MARKUP}"),
    call('{"query": "SF weather"}'),
    result("Sunny"),
    answer("It is sunny."),
    tools=[SEARCH],
)
FINE = session("fine", user("Hi"), answer("Hello.", **hinted()), outcome="failure")
BLAME = {"source": "user feedback", "kind": "missed requirement", "votes": [[3], [1], [1, 3]]}
JUDGED = session(
    f"judged {MARKUP}",
    user("Hi"),
    answer("A long reply.\n" * 60),
    user("Go on."),
    answer("No.", is_bad_turn=True, curation=[BLAME]),
    curation={"outcome": {"votes": ["failure", "success"], "evidence": [f"It refused. {MARKUP}", "It replied."]}},
)
SFT_FILE = "trajectory_sft.jsonl"
DPO_FILE = "trajectory_dpo.jsonl"
FILES = (SFT_FILE, DPO_FILE)

expect.set_options(timeout=60_000)  # On a busy machine, Potato is slow to load a page.


@pytest.fixture
def review(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return partial(in_process, command)


@contextmanager
def potato(folder, *options):
    process = start(folder, "-m", "rwx_lightning.review", "action=open", "output=project", "port=0", *options)
    try:
        announcement = next(line for line in process.stdout if "http://" in line)
        address = re.search(r"http://\S+", announcement)[0]
        (server,) = psutil.Process(process.pid).children()
        listening = [connection for connection in server.net_connections() if connection.status == "LISTEN"]
        assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
        yield address
    finally:
        process.terminate()
        finish(process)
    assert not server.is_running()


def sign_in(page, address, name, session_id="typo"):
    page.goto(address)
    page.locator("input[name=email]").first.fill(name)
    page.keyboard.press("Enter")
    wait_for_session(page, session_id)


def wait_for_session(page, session_id):
    expect(page.locator(".rwx-id")).to_have_text(session_id)
    expect(page.locator(".rwx-context").first).to_be_visible()


def field(page, kind, step, name):
    return page.locator(f'.trajedit-{kind}[data-step="{step}"][data-field="{name}"]')


def final(page, kind):
    return page.locator(f".trajedit-{kind}[data-final]")


def saving(page, text):
    """Waits, as its block ends, until an annotation with the text is saved."""

    def is_saved(response):
        return response.url.endswith("/updateinstance") and text in (response.request.post_data or "")

    return page.expect_response(is_saved)


def save_reason(page, reason):
    with saving(page, reason):
        field(page, "reason", 0, "action").fill(reason)


def edit_the_answer_in_two_tabs(page, other_tab):
    """`other_tab` was opened before `page` edited the first step."""
    other_tab.evaluate("currentInstance.id = 'another'")  # As Potato does in Firefox.
    with saving(other_tab, "It is warm."):
        final(other_tab, "textarea").fill("It is warm.")
    expect(field(other_tab, "reason", 0, "action")).to_have_value("It is called query")

    final(page, "textarea").focus()
    expect(final(page, "textarea")).to_have_value("It is warm.")
    with saving(page, "Very bright today."):
        final(page, "textarea").fill("Very bright today.")
    expect(final(page, "diff-content")).to_have_text("It is sunny. Very bright today.")

    with saving(other_tab, "It is warm. Enjoy"):  # It never lost the focus, so it has not caught up.
        other_tab.keyboard.insert_text(" Enjoy")
    expect(other_tab.locator(".rwx-conflict")).to_contain_text("Very bright today.")
    other_tab.close()


def finish_and_log_out(page):
    page.click("#next-btn")
    expect(final(page, "reason")).to_be_focused()
    page.keyboard.insert_text("Friendlier")
    page.click("#next-btn")
    expect(page.locator(".rwx-last-page #text-content")).to_contain_text("the last session")
    expect(page.locator("#progress-counter")).to_have_text("1/1")
    page.click(".logout-btn")
    expect(page.locator("input[name=email]").first).to_be_visible()


def read_the_added_session(page):
    expect(page.locator(".rwx-context").first).to_contain_text("Judge 1 voted failure: It refused. </SCRIPT><img")
    assert field(page, "textarea", 0, "action").evaluate("box => box.scrollHeight <= box.clientHeight")
    flag = page.locator(".rwx-flag")
    expect(flag).to_contain_text("2 of 3 judges blamed this step")
    expect(flag).not_to_be_in_viewport()
    page.locator(".rwx-flags").get_by_text("step 2").click()
    expect(flag).to_be_in_viewport()


def same_as_potatos(our_folder, potatos_folder):
    def ordered(records):
        return sorted(without_joiners(records), key=partial(json.dumps, sort_keys=True))

    for name in FILES:
        assert ordered(lines(our_folder / name)) == ordered(lines(potatos_folder / name))
    collected = json.loads((our_folder / "trajectory_corrections.json").read_bytes())
    exported = json.loads((potatos_folder / "trajectory_corrections.json").read_bytes())
    assert ordered(collected["records"]) == ordered(exported["records"])
    assert collected["n_edited"] == exported["n_edited"]
    assert collected["n_unedited"] == exported["n_unedited"] + 1  # We also count the trace that nobody opened.


def sessions_in(path):
    return [session_read for _, session_read in Reader(path)]


def test_two_people_edit_in_potato_and_each_kind_of_step_is_trained(review, train, page, tmp_path):
    with potato(tmp_path, f"input={write(tmp_path, [TYPO])}") as address:
        sign_in(page, address, "first")
        with page.expect_popup() as other_tab:
            page.evaluate("void window.open(location.href)")
        wait_for_session(other_tab.value, "typo")
        shown = without_joiners(page.text_content(".trajedit-steps-container"))
        assert all(text in shown for text in ("Be brief.", f"The weather? {MARKUP}", f"argument {MARKUP}", "Sunny"))
        field(page, "textarea", 0, "thought").fill("Something else.")
        page.locator('.trajedit-reset-btn[data-field="thought"]').click()
        expect(field(page, "textarea", 0, "thought")).to_have_value("Look it up.")
        field(page, "textarea", 0, "action").fill('search({"query": "SF weather"})')
        expect(field(page, "diff-content", 0, "action").locator(".trajedit-diff-del")).to_contain_text("queyr")
        expect(field(page, "edited-flag", 0, "action")).to_contain_text("edited")
        expect(field(page, "edited-flag", 0, "thought")).to_be_empty()
        save_reason(page, "It is called query")
        edit_the_answer_in_two_tabs(page, other_tab.value)
        finish_and_log_out(page)
    assert list(tmp_path.glob("project/templates/*.html"))
    with potato(tmp_path, f"input={write(tmp_path, [JUDGED])}") as address:
        again, other = (page.context.browser.new_page() for _ in range(2))  # Each has cookies of its own.
        sign_in(again, address, "first", JUDGED["id"])
        read_the_added_session(again)
        again.get_by_label("Open a session by its id").fill("typo")
        again.keyboard.press("Enter")
        wait_for_session(again, "typo")
        expect(final(again, "textarea")).to_have_value("It is warm. Enjoy")
        expect(final(again, "reason")).to_have_value("Friendlier")
        with saving(again, "It is called query"):
            final(again, "reset-btn").click()
        expect(field(again, "textarea", 0, "action")).to_have_value('search({"query": "SF weather"})')
        sign_in(other, address, "second")
        field(other, "textarea", 0, "action").fill("search(query='weather in SF')")
        save_reason(other, "A typo")

    review("action=collect", "input=project", "output=out")
    program(tmp_path, "-m", "potato.export", "-c", "project/config.yaml", "-f", "trajectory_correction", "-o", "theirs")
    same_as_potatos(tmp_path / "out", tmp_path / "theirs")
    first, second, original = lines(tmp_path / "out/sessions.jsonl")
    for corrected, query in ((first, "SF weather"), (second, "weather in SF")):
        *history, turn = corrected["messages"]
        assert (history, corrected["tools"]) == (TYPO["messages"][:2], [SEARCH])
        assert json.loads(turn["tool_calls"][0]["function"]["arguments"]) == {"query": query}
        assert turn["rejected"] == TYPO["messages"][2:3]
    turn = original["messages"][2]
    assert (turn["hint"], turn["faulty_span"]) == ('It is called query. Call search with query="SF weather".', "queyr")

    page.goto((tmp_path / "out/report.html").as_uri())
    assert page.locator("h1 + .conclusion .verdict").text_content() == "2 corrected turns can be trained on."
    assert "train +experiment=opsd data.path=out/sessions.jsonl" in page.locator(".conclusion").text_content()
    assert page.locator(".words ins").first.text_content() == 'search({"query":'
    assert page.locator(".characters del").first.text_content() == "yr"
    runs = [
        ("opsd", "sessions.jsonl", "mistakes", 1),
        ("dpo", "sessions.jsonl", "pairs", 2),
        ("dpo", DPO_FILE, "pairs", 2),
        ("rft", SFT_FILE, "mistakes", 0),
    ]
    for number, (experiment, name, counted, count) in enumerate(runs):
        run = train(
            f"+experiment={experiment}", f"data.path=out/{name}", "trainer.max_epochs=1", run_dir=f"run{number}"
        )
        (row,) = rows(run)
        assert row[f"train/{counted}"] == count
        assert row["train/grad_norm"] > 0
    for name in FILES:  # They hold the same pairs, in the same context, and no stale observation.
        for pair, correction in zip(sessions_in(tmp_path / "out" / name), (first, second), strict=True):
            contents = [message.content for message in pair.messages]
            assert contents == [message["content"] for message in correction["messages"]]
            assert pair.tools == [SEARCH]


@needs_public_data
@pytest.mark.parametrize("name", ["schema_named_label", "schema_named_corrected_trajectory"])
def test_potatos_own_projects(review, tmp_path, name):
    samples = PUBLIC_DATA / "logs/potato"
    review("action=collect", f"input={samples / name}", "output=out")
    export = samples / "schema_named_label/export"
    same_as_potatos(tmp_path / "out", export)
    review("action=collect", f"input={export}", "output=from_export")
    sessions, again = (lines(tmp_path / folder / "sessions.jsonl") for folder in ("out", "from_export"))
    assert {row["id"]: row for row in sessions} == {row["id"]: row for row in again}
    assert len(sessions) == 13  # One more edit follows an edited call.


def annotate(project, changes, name="typo", person="first"):
    """Saves `{(step, field): text}` as Potato would."""
    (item,) = [item for item in lines(project / "traces.jsonl") if item["id"] == name]
    steps = [
        {"step_index": step, "field": key, "original_text": item["steps"][step][key], "edited_text": text}
        | {"edited": True, "edit_distance_chars": 1, "edit_distance_words": 1, "reason": ""}
        for (step, key), text in changes.items()
    ]
    labels = {name: [[{"schema": "label", "name": "label"}, json.dumps({"steps": steps, "final_answer": None})]]}
    folder = project / "annotation_output" / person
    folder.mkdir(parents=True)
    (folder / "user_state.json").write_text(json.dumps({"user_id": person, "instance_id_to_label_to_value": labels}))


@pytest.fixture
def project(review, tmp_path):
    review("action=open", f"input={write(tmp_path, [TYPO, FINE])}", "output=project", "serve=false")
    return tmp_path / "project"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('search({"query": "x"', "cannot be read"),
        ('search {"query": "x"}', "cannot be read"),
        ("search(query=open('f'))", "cannot be read"),
        ("search(query='x', query='y')", "cannot be read"),
        ('serach({"query": "x"})', "unknown tool"),
        ('serach({"query": "a"})\nsearch({"query": "b"})', "unknown tool"),
        ('search({"query": 1})', "must be of type string"),
        ('search({"query": "x", "limt": 1})', "unknown argument"),
        (" ", "is empty"),
    ],
)
def test_a_faulty_edit_is_reported_and_nothing_of_it_is_imitated(review, project, tmp_path, capsys, text, problem):
    annotate(project, {(0, "action"): text})
    review("action=collect", "input=project", "output=out")
    printed = capsys.readouterr().out
    assert re.search(f"trace typo, step 1, by first: .*{problem}", printed)
    assert "There is nothing to train on yet; 1 edit must be repaired." in printed
    assert "review action=open output=project" in printed
    (original,) = sessions_in(tmp_path / "out/sessions.jsonl")
    assert list(trained_turns(original)) == [4, 6]
    assert not lines(tmp_path / "out" / SFT_FILE)


def test_a_turn_that_anyone_edited_is_never_imitated(review, project, tmp_path):
    annotate(project, {(1, "action"): 'search("SF")'})
    annotate(project, {(1, "action"): 'search( {"query":"SF weather"} )'}, person="second")
    review("action=collect", "input=project", "output=out", "keep_unedited=true")
    searches, original, fine = sessions_in(tmp_path / "out/sessions.jsonl")
    assert trained_turns(searches) == {4: "imitate"}
    assert trained_turns(original) == {2: "imitate", 4: "correct", 6: "imitate"}
    assert "queyr" in action_of(searches.messages[2])  # The result that follows is that call's.
    assert (action_of(searches.messages[4]), fine.id) == ('search({"query": "SF"})', "fine")
    assert len(lines(tmp_path / "out" / DPO_FILE)) == 1


def test_an_edit_after_an_edited_call_is_not_trained(review, project, tmp_path):
    """Its history holds the old call's result, where the person had the new one's in mind."""
    annotate(project, {(0, "action"): 'search({"query": "SF"})', (1, "action"): "It is sunny, as I found."})
    review("action=collect", "input=project", "output=out")
    correction, original = sessions_in(tmp_path / "out/sessions.jsonl")
    assert trained_turns(correction) == {2: "imitate"}
    assert trained_turns(original) == {2: "correct", 6: "imitate"}
    report = (tmp_path / "out/report.html").read_text()
    assert "1 corrected turn can be trained on; 1 edit will not be used." in report
    assert report.index("It follows an edited call") < report.index("as I found") < report.index("Corrected turns")
    for name in ("sessions.jsonl", *FILES):
        assert not any(b"as I found" in written.line() for written in sessions_in(tmp_path / "out" / name))


@pytest.mark.parametrize(
    ("old", "new", "calls", "hint", "span"),
    [
        (answer('Type ths:\nsearch(query="x")'), 'Type this:\nsearch(query="x")', 0, "Type this:", "ths:"),
        (answer("No."), 'Try:\n```\nsearch(query="x")\n```', 0, "Try:", "No."),
        (answer("No."), 'search({"query": "y"})', 1, 'Call search with query="y"', "No."),
        (call("{}"), "Item(s) not found. Which order?", 0, "Which order?", "search"),
        (call('{"a": "1", "b": "100"}'), 'search(a="2", b="100")', 1, 'a="2"', '1"'),
        (call('{"a": 1}'), "search(a=true)", 1, "a=true", "1"),
        (answer(f"Helo {'word ' * 300}$10"), f"Hello {'word ' * 300}$99", 0, "$99", "Helo"),
    ],
)
def test_an_edit_means_what_it_says(review, tmp_path, old, new, calls, hint, span):
    sessions = write(tmp_path, [session("typo", user("Go"), old, user("And?"))])
    review("action=open", f"input={sessions}", "output=project", "serve=false")
    annotate(tmp_path / "project", {(0, "action"): new})
    review("action=collect", "input=project", "output=out")
    corrected, original = (row["messages"][1] for row in lines(tmp_path / "out/sessions.jsonl"))
    assert (len(corrected.get("tool_calls", [])), original["faulty_span"]) == (calls, span)
    assert hint in original["hint"]


@pytest.mark.parametrize("old", [call('{"query": "x"}'), answer("No.")])
@pytest.mark.parametrize("select", ["flagged", "all"])
def test_without_schemas_a_tool_must_be_somewhere_in_the_log(review, tmp_path, old, select):
    other = call("{}")
    other["tool_calls"][0]["function"]["name"] = "get_weather"
    log = [session("typo", user("Go"), old | hinted(), tools=None), session("other", user("Go"), other, tools=None)]
    review("action=open", f"input={write(tmp_path, log)}", "output=project", "serve=false", f"select={select}")
    review("action=open", "output=project", "serve=false")
    if select == "all":
        (tmp_path / "project/tool_names.txt").unlink()  # As in a project of the released version.
    annotate(tmp_path / "project", {(0, "action"): 'get_wether(city="SF")'})
    annotate(tmp_path / "project", {(0, "action"): 'get_weather(city="SF")'}, person="second")
    review("action=collect", "input=project", "output=out")
    (problem,) = lines(tmp_path / "out/problems.jsonl")
    assert problem["annotator"] == "first"
    assert "the log has no get_wether, but has get_weather" in problem["problem"]
    correction, _ = sessions_in(tmp_path / "out/sessions.jsonl")
    assert action_of(correction.messages[1]) == 'get_weather({"city": "SF"})'


def marked(runs):
    return "".join({"span": "{}", "del": "[-{}]", "ins": "[+{}]"}[tag].format(text) for tag, text in runs)


def test_a_diff_shows_rewritten_prose_whole_and_a_slight_change_by_its_characters():
    old = "Sorry, but the refund was denied."
    new = "We have sent the money back to you."
    assert marked(word_runs(old, new)) == marked(character_runs(old, new)) == f"[-{old}][+{new}]"
    assert marked(character_runs('book({"id": "HAT271"})', 'book({"id": "HAT999"})')) == (
        'book({"id": "HAT[-271][+999]"})'
    )


@given(st.text("ab \n"), st.text("ab \n"))
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
def test_a_diff_holds_both_texts(old, new):
    for runs in (word_runs(old, new), character_runs(old, new)):
        assert "".join(text for tag, text in runs if tag != "ins") == old
        assert "".join(text for tag, text in runs if tag != "del") == new


@pytest.mark.parametrize(("phase", "position"), [("done", 2), ("annotation", 1)])
def test_a_person_keeps_their_edits_and_place_and_gets_the_new_sessions(review, project, tmp_path, phase, position):
    annotate(project, {(0, "thought"): "Think."})
    path = project / "annotation_output/first/user_state.json"
    before = json.loads(path.read_bytes()) | {"current_phase_and_page": [phase, None], "max_assignments": 3}
    before |= {"instance_id_ordering": ["opted out", "typo", "fine"], "current_instance_index": 2}
    path.write_text(json.dumps(before))
    review("action=open", f"input={write(tmp_path, [FINE | {'id': 'new'}])}", "output=project", "serve=false")
    assert json.loads(path.read_bytes()) == before | {
        "current_phase_and_page": ["annotation", None],
        "max_assignments": -1,
        "instance_id_ordering": ["typo", "fine", "new", LAST_PAGE_ID],
        "current_instance_index": position,
    }


def test_an_old_potato_is_refused(review, project, capsys, monkeypatch):
    monkeypatch.setattr(serving, "version", lambda _: "2.12.1")
    assert "2.12.1 is installed; upgrade it" in refusal(review, capsys, "action=open", "output=project", "port=0")


def test_a_project_with_other_names_for_everything(review, tmp_path):
    scheme = {"annotation_type": "trajectory_edit", "name": "label", "step_text_key": "move"}
    config = {
        "data_files": ["traces.jsonl"],
        "output_annotation_dir": "annotation_output",
        "annotation_schemes": [scheme],
    }
    project = tmp_path / "own"
    project.mkdir()
    (project / "task.yml").write_text(json.dumps(config | {"item_properties": {"text_key": "question"}}))
    (project / "other.yaml").write_text("a: 1\n---\nb: 2")
    steps = [{"reasoning": "Look.", "move": "ls(path='a')", "result": "b"}, {"move": "cat(path='a')"}]
    write(project, [{"id": "typo", "question": "What is in a?", "steps": steps}], "traces.jsonl")
    annotate(project, {(1, "move"): "cat(path='b')"})
    review("action=collect", "input=own", "output=out")
    for name in ("sessions.jsonl", *FILES):
        request, first, returned, second = sessions_in(tmp_path / "out" / name)[0].messages
        assert (request.content, first.reasoning_content, returned.content) == ("What is in a?", "Look.", "b")
        assert action_of(second) == 'cat({"path": "b"})'


def test_a_user_who_opts_out_leaves_the_project(review, tmp_path, capsys):
    review("action=open", f"input={write(tmp_path, [TYPO | {'user_id': 'u'}])}", "output=project", "serve=false")
    annotate(tmp_path / "project", {(0, "thought"): "Think."})
    (tmp_path / "users.txt").write_text("u")
    assert "no session to review" in refusal(review, capsys, "action=open", "output=project", "opt_out_list=users.txt")
    review("action=collect", "input=project", "output=out")
    assert not lines(tmp_path / "out/sessions.jsonl")


def test_selection_and_opening_again(review, project, tmp_path, capsys):
    def opened(sessions, *options, output="project"):
        review("action=open", f"input={write(tmp_path, sessions)}", f"output={output}", "serve=false", *options)
        return [item["id"] for item in lines(tmp_path / output / "traces.jsonl")]

    for select in ("flagged", "failed"):
        assert opened([TYPO, FINE], f"select={select}", output=select) == ["fine"]
    assert opened([FINE | {"opted_out": True}, FINE | {"id": "new"}], "editor.show_diff=false") == ["typo", "new"]
    assert "show_diff: false" in (project / "config.yaml").read_text()
    assert "has another session with this id" in refusal(opened, capsys, [FINE | {"id": "typo"}])
    assert "holds other files" in refusal(partial(opened, output="."), capsys, [FINE])

    collect = partial(review, "action=collect", "input=project")
    assert "did not write it" in refusal(collect, capsys, "output=.")
    annotate(project, {(0, "thought"): "Think."})
    (project / "traces.jsonl").write_text((project / "traces.jsonl").read_text().replace("Look it", "See it"))
    assert "has changed since 'first' edited it" in refusal(collect, capsys, "output=out")
    shutil.rmtree(project)
    assert "name the folder of a Potato project" in refusal(collect, capsys, "output=out")


@pytest.mark.parametrize(
    ("module", "package", "options"),
    [
        ("rapidfuzz", "rapidfuzz", ["action=collect", "input=project", "output=out"]),
        ("potato", "potato-annotation", ["action=open", "output=project", "port=0"]),
    ],
)
def test_a_missing_package_names_the_extra(review, project, tmp_path, capsys, monkeypatch, module, package, options):
    monkeypatch.setitem(sys.modules, module, None)
    message = refusal(review, capsys, *options)
    assert message.endswith(f"needs the package {package}; install it with: pip install 'rwx-lightning[review]'")
    assert not list(tmp_path.glob("out/*.json*"))


def test_a_project_is_written_and_its_export_read_without_the_extra(review, project, tmp_path):
    annotate(project, {(0, "action"): 'search({"query": "SF"})'})
    review("action=collect", "input=project", "output=out")
    for name, *options in [
        ("review", "action=open", "output=project", "serve=false"),
        ("convert", f"input=out/{DPO_FILE}", "output=pairs.jsonl"),
    ]:
        script = f"import sys; sys.modules.update(rapidfuzz=None, potato=None); from rwx_lightning.{name} import main"
        program(tmp_path, "-c", f"{script}; main()", *options)
    assert len(lines(tmp_path / "pairs.jsonl")) == 1


VALUES = st.recursive(st.none() | st.booleans() | st.integers() | st.text(), lambda inner: st.lists(inner, max_size=2))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(["", "One moment.", "Run\nprint(1)"]), st.lists(st.dictionaries(st.text(), VALUES), min_size=1))
def test_a_turn_survives_being_written_for_editing(words, arguments):
    turn = Message.model_validate(call(*map(json.dumps, arguments), content=words))
    content, functions = read_action(action_of(turn), {"search": []}, was_call=True)
    assert (content, [json.loads(function.arguments) for function in functions]) == (words, arguments)
