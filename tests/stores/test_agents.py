"""The sessions of the OpenAI Agents SDK."""

import asyncio
import shutil
from contextlib import closing

import pytest
from small_stores import causes, cleaned, sql
from support import NAME, census, need, verdict

import erasure_selfcheck as es

pytestmark = pytest.mark.libraries


def said(*texts):
    return [{"role": "user", "content": text} for text in texts]


def test_the_self_check():
    need("openai-agents")
    results = es.selfcheck("openai-agents", scenario="all", purge=True).results
    assert [(r.verdict, r.after_purge) for r in results] == [("PRESENT", "absent")] * 3
    causes = [{finding.cause for finding in result.findings} for result in results]
    assert causes[0] == {"sqlite.wal"}  # in a larger store, it depends on when SQLite last emptied its log
    assert set().union(*causes) <= {"sqlite.wal", "sqlite.free-space"}


def test_a_copy_of_open_sessions_is_cleaned(tmp_path):
    agents = pytest.importorskip("agents")
    (tmp_path / "live").mkdir()
    stays, goes = (agents.SQLiteSession(id, tmp_path / "live/chats") for id in ("stays", "goes"))
    asyncio.run(stays.add_items(said("tea, please", "no milk")))
    asyncio.run(goes.add_items(said(f"I am {NAME}")))
    asyncio.run(goes.clear_session())
    shutil.copytree(tmp_path / "live", tmp_path / "old")
    assert verdict(tmp_path / "old", NAME) == "PRESENT"
    assert es.clean(tmp_path / "old", tmp_path / "new", values=NAME).exit_code == 0
    copy = agents.SQLiteSession("stays", tmp_path / "new/chats")
    assert asyncio.run(copy.get_items()) == said("tea, please", "no milk")


def branched(folder):
    """A session from which an old version deleted a branch, and one that went back to being plain."""
    agents = pytest.importorskip("agents")
    from agents.extensions.memory import AdvancedSQLiteSession

    folder.mkdir()
    path = folder / "sessions.db"

    async def say_plainly(id, text):
        with closing(agents.SQLiteSession(id, path)) as plain:
            await plain.add_items(said(text))

    async def fill():
        for id in ("desk", "plain"):
            await say_plainly(id, f"early words at {id}")
        with closing(AdvancedSQLiteSession(session_id="back", db_path=path, create_tables=True)) as session:
            await session.add_items(said("a trial of branches"))
        await say_plainly("back", "said to a plain session again")
        with closing(AdvancedSQLiteSession(session_id="desk", db_path=path)) as session:
            await session.add_items(said("opening hours?", "thanks"))
            await session.create_branch_from_turn(1, "side")
            await session.add_items(said(f"I am {NAME}", "goodbye"))

    asyncio.run(fill())
    sql(path, "DELETE FROM message_structure WHERE branch_id = 'side'")  # all that it did up to 0.17.0
    return folder


@pytest.mark.parametrize("users, kept", [([], 8), (["desk", "plain", "back"], 6)])
def test_only_a_deleted_branch_of_a_named_session_goes(tmp_path, users, kept):
    old = branched(tmp_path / "old")
    assert (census(old)["openai-agents.branch"], causes(old, NAME)) == (3, [{"openai-agents.branch"}])
    assert set(es.AgentSessions(old / "sessions.db").user_ids()) >= set(users)
    new = cleaned(old, exit_code=1, users=users)
    before, after = (sql(at / "sessions.db", "SELECT * FROM agent_messages") for at in (old, new))
    assert (len(before), after) == (8, before[:kept])
    assert verdict(new, NAME) == ("absent" if users else "PRESENT")
