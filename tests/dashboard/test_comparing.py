"""The comparison and the history, in real Chromium."""

import os
import re

import pytest
from playwright.sync_api import expect

from batchfit import Spec
from browsing import audit, button, on_screen, visit
from kinds_of_report import generation_report, race_report
from made_reports import full_report, made_report, on_machine
from support import run_command, stand_in

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("dashboard")]


def _compare(page, service, reports, *others):
    ids = [*(service.client.publish(report).id for report in reports), *others]
    visit(page, service, "compare?" + "&".join(f"job={job_id}" for job_id in ids))
    return ids


def _row(page, text):
    return page.locator("tbody tr", has_text=text)


def test_every_job_is_ranked_or_named_as_left_out_also_on_a_phone(page, service):
    reports = [made_report(f"many {n:02}", f"GPU {n}", 100 + n, "timm:many") for n in range(13)]
    failed = reports[0]._of_failure(reports[0].spec, "nothing_fits", "too large")
    page.set_viewport_size({"width": 375, "height": 800})
    _compare(page, service, [*reports, failed], "0" * 32)
    expect(page.locator("tbody tr")).to_have_count(13)
    expect(page.locator("tbody tr").first).to_contain_text(re.compile("many 12.*fastest 112"))
    expect(page.get_by_label("Left out").locator("li")).to_contain_text(
        ["many 00 is left out: it has no answer (failed)", "00000000 is left out: it has been"]
    )
    expect(page.locator(".legend li")).to_have_count(14)
    assert on_screen(page.locator("td, .legend li"))


def test_jobs_beyond_a_hundred_are_named_as_left_out(page, service):
    beyond = service.client.publish(made_report("one too many"))
    _compare(page, service, [made_report("first")], *(f"{n:032}" for n in range(99)), beyond.id)
    expect(page.locator("tbody tr")).to_contain_text(["first"])
    expect(page.get_by_label("Left out")).to_contain_text("100 are compared at most")


def test_only_a_sound_result_of_the_same_workload_wins_by_its_end_to_end_rate(page, service):
    loader = {"workers": 2, "samples_per_second": 1200}
    reports = [
        made_report("waits", "GPU A", 9000, "timm:one", loader=loader),
        made_report("steady", "GPU B", 2000, "timm:one"),
        made_report("hasty", "GPU C", 5000, "timm:one", confirmed=False),
        made_report("other", "GPU A", 99000, "timm:two"),
    ]
    _compare(page, service, reports)
    expect(page.locator("h3")).to_have_text(["timm:one, train", "timm:two, train"])
    expect(page.locator("tr", has=page.locator(".badge.good"))).to_contain_text(["steady"])
    expect(_row(page, "hasty")).to_contain_text("unconfirmed")
    expect(_row(page, "waits")).to_contain_text("9,0001,200 end to end0.60x")
    page.goto(f"{service.url}/#/jobs?search=waits")
    expect(_row(page, "waits")).to_contain_text("9,0001,200 end to end")


def test_each_device_appears_once_with_its_runtime(page, service):
    report = full_report("compiled", runtime="tvm")
    rival = report.recommendation._replace(runtime="native", samples_per_second=7)
    spec = report.spec.load(report.spec, {"runtime": "tvm", "mode": "infer"})
    job = service.client.publish(report._replace(spec=spec, devices=[*report.devices, rival]))
    visit(page, service, f"jobs/{job.id}")
    page.get_by_role("link", name="Compare devices").click()
    devices = page.locator("td[data-label=Device]")
    expect(devices).to_have_count(2)
    assert set(devices.all_inner_texts()) == {"Stand-in A100 with tvm", "Stand-in CPU with tvm"}


def test_a_cost_comes_only_from_a_price_that_is_shown(page, service):
    _compare(page, service, [made_report("priced", "GPU P", price_per_hour=3.6)])
    cells = page.locator("td[data-label='Per hour'], td[data-label='Cost per million']")
    expect(cells).to_have_text(["3.6from its job", "1"])
    page.get_by_label("GPU P", exact=True).fill("-5")
    expect(page.get_by_label("GPU P", exact=True)).to_have_accessible_description(
        re.compile("such as 1.20")
    )
    expect(page.locator("td.none[data-label='Cost per million']")).to_have_count(1)
    page.get_by_label("GPU P", exact=True).fill("$7.20")
    expect(cells).to_have_text(["7.2", "2"])
    page.get_by_label("Prices are").select_option("purchase")
    expect(page.get_by_label("GPU P", exact=True)).to_have_value("")
    expect(page.locator("td.none[data-label='Cost per million']")).to_have_count(1)
    page.get_by_label("GPU P", exact=True).fill("26298")
    expect(cells.first).to_have_text("1")
    page.get_by_label("Prices are").select_option("hour")
    expect(cells).to_have_text(["7.2", "2"])


def test_machines_with_one_device_name_have_their_own_rows_and_prices(page, service):
    results = (("large", 3000), ("small", 1000), ("small", 900))
    reports = [on_machine(host, made_report(host, "Xeon", n, "timm:twins")) for host, n in results]
    *_, beaten = (service.client.publish(report) for report in reports)
    visit(page, service, f"jobs/{beaten.id}")
    page.get_by_role("link", name="Compare devices").click()
    places = ["Xeon on large", "Xeon on small", "Xeon on small"]
    expect(page.locator("td[data-label=Device]")).to_have_text(places)
    page.get_by_label("Xeon on small").fill("0.1")
    expect(page.locator("td[data-label='Per hour']")).to_have_text(["\u2013", "0.1", "0.1"])
    page.get_by_label("Xeon on large").fill("0.3")
    expect(page.locator("tr", has_text="cheapest")).to_contain_text(["3,000", "1,000"])
    (found,) = service.client.comparisons(model="timm:twins", prices={"small": 0.1, "Xeon": 0.6})
    ranks = [(row.result.host, row.price_per_hour, row.rank_by_cost) for row in found.rows]
    assert ranks == [("large", 0.6, 2), ("small", 0.1, 1)]


def test_the_page_the_api_and_the_terminal_name_one_winner(page, service):
    busy = made_report("busy", "GPU A", 9000, "timm:ranked", quiet=False, price_per_hour=1)
    _compare(
        page, service, [busy, made_report("calm", "GPU B", 2000, "timm:ranked", price_per_hour=1)]
    )
    expect(page.locator("tbody tr")).to_contain_text(
        [re.compile("calm.*fastest.*cheapest"), "busy"]
    )
    (found,) = service.client.comparisons(model="timm:ranked")
    ranks = [(row.result.name, row.rank_by_throughput, row.rank_by_cost) for row in found.rows]
    assert ranks == [("calm", 1, 1), ("busy", 2, 2)]
    home = os.environ | {"BATCHFIT_HOME": str(service.home)}
    printed = run_command("compare", "timm:ranked", env=home).stdout
    assert re.search(r"1 +GPU B.*\n +2 +GPU A \(doubtful\)", printed), printed


def test_a_job_on_two_devices_is_listed_drawn_and_compared_as_two(page, service):
    job = service.client.submit(stand_in({}, 2, device="all", name="both devices"))
    job.wait(120)
    visit(page, service, "recommendations?search=both+devices")
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_label("Choose both devices").first.check()
    expect(page.get_by_label("Choose both devices").last).to_be_checked()
    button(page, "Compare (1)").click()
    expect(devices := page.locator("td[data-label=Device]")).to_have_count(2)
    assert set(devices.all_inner_texts()) == {"Stand-in CPU", "Stand-in A100"}
    page.goto(f"{service.url}/#/jobs/{job.id}")
    expect(page.locator(".legend").first).to_contain_text("fp32 on Stand-in A100")


def test_a_history_measures_no_change_against_another_model_or_a_doubtful_result(page, service):
    rows = (
        (1000, "timm:a", True),
        (9, "timm:b", True),
        (10, "timm:a", False),
        (900, "timm:a", True),
    )
    for rate, model, quiet in rows:
        service.client.publish(made_report("mixed", "GPU A", rate, model, quiet=quiet))
    visit(page, service, "history?name=mixed")
    changes = page.get_by_label("timm:a, GPU A, train").locator("td[data-label=Change]")
    expect(changes.filter(has_text="%")).to_have_text(["-10%", "-99% perhaps slower"])


def test_a_history_shows_a_slower_loader_and_keeps_other_inputs_apart(page, service):
    def published(rate, fed, shape="3x64x64"):
        step = {"compute_ms": 1, "end_to_end_samples_per_second": fed}
        report = made_report("loading", "GPU A", rate, step=step)
        spec = Spec.load(report.spec, {"dataset.inputs": shape})
        return service.client.publish(report._replace(spec=spec))

    published(3000, 2730), published(300, 290, "3x224x224"), published(3000, 2700)
    slow = published(2900, 644)
    visit(page, service, "history?name=loading")
    small, large = (page.get_by_role("group", name=re.compile(side)) for side in ("64", "224"))
    expect(small.locator("td[data-label=Change]")).to_have_text(["-76% slower", "-1%", "\u2013"])
    expect(large.locator("td[data-label=Change]")).to_have_text(["\u2013"])
    marked = """canvas => {
        const chart = Chart.getChart(canvas);
        const { x, y } = chart.getDatasetMeta(chart.data.datasets.length - 1).data[0];
        return { x, y };
    }"""
    chart = page.get_by_label("Throughput over time")
    chart.click(position=chart.evaluate(marked))
    expect(page).to_have_url(re.compile(slow.id))


def test_a_history_shows_generation_and_a_races_time_without_a_change(page, service):
    for make in (generation_report, race_report):
        for commit in "ab":
            service.client.publish(make("kinds")._replace(git_commit=commit * 40))
    visit(page, service, "history?name=kinds")
    generation, race = (
        page.get_by_role("group", name=re.compile(f"{kind}")) for kind in ("generate", "learning")
    )
    expect(generation.locator("tbody tr").first).to_contain_text(re.compile("6,400 tokens/s.*0%"))
    expect(race.locator("td[data-label='Time to its loss']")).to_contain_text(["to loss"] * 2)
    expect(race).not_to_contain_text("%")


def test_a_names_history_shows_each_commit_on_each_device(page, service):
    name = "nightly <b>&a=1"
    for card, rate, commit in (("GPU A", 1000, "a"), ("GPU B", 50, "a"), ("GPU A", 800, "b")):
        report = made_report(name, card, rate)._replace(git_commit=commit * 40)
        job = service.client.publish(report)
    visit(page, service, f"jobs/{job.id}")
    page.get_by_role("link", name="History").click()
    expect(page.locator("h1")).to_have_text(f"History of {name}")
    expect(page.get_by_label("GPU A, train").locator("tbody tr")).to_contain_text(
        [re.compile("b{10}.*800-20% slower"), re.compile("a{10}.*1,000")]
    )
    rates = "Chart.getChart(document.querySelector('canvas')).data.datasets.map(d => d.data)"
    assert [[point["y"] for point in own] for own in page.evaluate(rates)] == [
        [800, 1000],
        [50],
        [800],
    ]
    audit(page)
