import shutil
import sqlite3

import numpy as np
import pytest

from link_core.errors import ConflictError, InputError, NotFoundError
from link_models import catalogue
from server_node import journal
from server_node.store import Store
from tests.footage import campus, found_share, people_in
from tests.tools import other_bundle


@pytest.fixture(autouse=True)
def frequent_checkpoints(monkeypatch):
    monkeypatch.setattr(journal, "CHECKPOINT_AFTER_RECORDS", 12)


@pytest.mark.parametrize("mode", ["scene", "uav"])
def test_history_is_what_was_shown_live_even_after_a_restart(pair, mode):
    link, live = pair(mode=mode), {}
    for index, image in enumerate(campus()[:60]):
        link.step(image)
        if index % 7 == 3:
            live[link.now_ms + 40] = link.shown(link.now_ms + 40)
    link.stream.tend(link.now_ms)
    link.restart_server()
    for time_ms in np.random.default_rng(0).permutation(list(live)).tolist():
        assert np.array_equal(link.shown(time_ms), live[time_ms])


def test_history_outlives_a_change_of_models(pair, tmp_path):
    link = pair(mode="uav", models=other_bundle(tmp_path / "bundle", "stvae"))
    link.play(campus()[:8])
    shown, time_ms = link.shown(), link.now_ms
    link.stream.tend(time_ms)
    shutil.rmtree(tmp_path / "bundle")
    link.settings, link.time_ms = link.settings.model_copy(update={"models": None}), 2000
    link.restart_server()
    link.restart_edge()
    assert link.stream.state.hello.model_version == catalogue.find_model("stvae").version
    assert np.array_equal(link.shown(time_ms), shown)


def test_an_edge_with_other_models_is_told_so(pair, tmp_path):
    link = pair()
    link.settings = link.settings.model_copy(update={"models": other_bundle(tmp_path / "bundle", "decoder")})
    with pytest.raises(ConflictError, match="same `models`"):
        link.restart_edge()


def test_retention_by_age_keeps_what_is_recent_and_then_forgets_the_stream(pair):
    link = pair(history={"keep_days": 4 / 86_400})
    link.play(campus()[:120])
    link.hub.tend(link.now_ms, by_age=True)
    assert 4000 <= link.now_ms - link.stream.first_ms() < 7000
    assert found_share(people_in(campus()[79]), people_in(link.shown(link.now_ms - 4000))) > 0.7
    link.hub.tend(link.now_ms + 60_000, by_age=True)
    with pytest.raises(NotFoundError):
        link.hub.find("camera")


def test_retention_by_size(pair):
    link = pair(mode="uav", history={"max_mb": 1})
    link.play(campus()[:100])
    link.hub.tend(link.now_ms, by_age=False)
    assert 500_000 < link.hub.store.used_bytes() <= 1_000_000
    assert link.picture(link.now_ms - 1000)


def test_a_full_disk_is_reported_the_view_carries_on_and_the_gap_is_filled(pair):
    link = pair(max_kbps=40)
    link.play(campus()[:40])
    link.hub.store._all("PRAGMA max_page_count = 1")
    link.play(campus()[40:90])
    full_ms = link.now_ms
    assert "full" in link.hub.summaries()[0].store_fault
    assert found_share(people_in(campus()[89]), people_in(link.shown())) > 0.7
    link.hub.store._all("PRAGMA max_page_count = 1000000")
    link.play([campus()[89]] * 60, 400)
    assert not link.stream.fault
    assert found_share(people_in(campus()[79]), people_in(link.shown(full_ms - 1000))) > 0.7


def test_a_newer_format_a_second_server_and_a_stray_file_are_refused(tmp_path):
    first = Store(tmp_path)
    with pytest.raises(InputError, match="another server"):
        Store(tmp_path)
    first.close()
    with sqlite3.connect(tmp_path / "history.sqlite") as db:
        db.execute("PRAGMA user_version = 99")
    db.close()
    with pytest.raises(InputError, match="newer"):
        Store(tmp_path)
    (tmp_path / "other").mkdir()
    (tmp_path / "other/history.sqlite").write_text("my notes" * 99)
    with pytest.raises(InputError, match="not a database"):
        Store(tmp_path / "other")
