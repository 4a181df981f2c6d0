"""A sign-out holds even if it could not be stored."""

import time

from sqlalchemy import create_engine

from batchfit_service._storage.sign_outs import SignOuts
from batchfit_service._storage.tables import SignOutRow


def test_a_sign_out_during_an_outage_holds_after_it_too(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/away/jobs.db")
    sign_outs = SignOuts(engine)
    sign_outs.add("ours", time.time() + 60)
    assert sign_outs.holds("ours")
    (tmp_path / "away").mkdir()
    SignOutRow.__table__.create(engine)
    assert (sign_outs.holds("ours"), sign_outs.holds("another")) == (True, False)
    engine.dispose()
