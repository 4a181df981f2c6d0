"""Lets the jobs of live trainers share their imports too, which take most of their time."""

from quick_jobs import SharedLauncher


class _GuardedLauncher(SharedLauncher):
    def _what_it_imports(self):
        """A forker takes only these two things from the plan; each probe gets a plan of its own.
        The mirror's variables name the job's folder, so its forker serves one job."""
        if not (self.protection and self.forks):
            return super()._what_it_imports()
        plan, modules = self.protection.plan, self.job.get("preload", ())
        libraries = sorted({module.partition(".")[0] for module in modules})
        return repr((libraries, plan.method, plan.environment))


def share_imports(monkeypatch):
    monkeypatch.setattr("batchfit._tuning.opening.Launcher", _GuardedLauncher)
    monkeypatch.setattr("batchfit._tuning.trainers.Launcher", _GuardedLauncher)
