"""In headless Chromium, on a live server, with a real worker and under a strict Content-Security-Policy."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.admin import workflows
from tests.admin.support import run_url, url
from tests.support.probes import until

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
expect.set_options(timeout=30_000)


@contextmanager
def browsing(live_server, admin_client):
    """Playwright runs an event loop in this thread, so the ORM cannot be used inside."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "These tests need Chromium on PATH: apt-get install chromium."
    session = {"name": "sessionid", "value": admin_client.cookies["sessionid"].value, "url": live_server.url}
    complaints = []

    def with_policy(route):
        response = route.fetch(max_redirects=0)
        route.fulfill(
            response=response, headers=response.headers | {"content-security-policy": "default-src 'self'"}
        )

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=FLAGS) as browser,
    ):
        context = browser.new_context(base_url=live_server.url)
        context.add_cookies([session])
        page = context.new_page()
        page.route(f"{live_server.url}/admin/**", with_policy)
        page.on("pageerror", lambda error: complaints.append(error.message))
        page.on("console", lambda line: "Content Security" in line.text and complaints.append(line.text))
        yield page
        page.unroute_all(behavior="ignoreErrors")
    assert complaints == []


def test_on_call_retries_a_failed_order_and_approves_waiting_ones(live_server, admin_client, workers):
    failed = workflows.order.using(key="order-4711").start()
    waiting = [workflows.approval.using(key=f"order-{number}").start() for number in (1, 2, 3)]
    workers.start(modules=[workflows.__name__])
    until(lambda: failed.status() == "failed" and all(each.status() == "waiting" for each in waiting))
    workflows.mend_the_carrier()

    with browsing(live_server, admin_client) as page:
        page.goto("/admin/")
        page.get_by_role("link", name="Runs", exact=True).click()
        page.get_by_role("textbox", name="Search").fill(" ORDER-4711 ")
        page.keyboard.press("Enter")
        expect(page.locator(".df-runs tbody tr")).to_have_count(1)
        page.get_by_role("link", name="order-4711").click()
        cause = page.locator("#diagnosis")
        expect(cause).to_contain_text("CarrierDown: the label service is unavailable")
        cause.get_by_text("Traceback", exact=True).click()
        expect(cause.get_by_text("in call_the_carrier")).to_be_visible()
        cause.get_by_role("link", name="Retry").click()
        page.get_by_role("button", name="Retry run order-4711").click()
        expect(page.locator(".df h1")).to_have_text("order-4711 Succeeded")
        expect(page.locator("#activity")).to_contain_text("admin")

        page.goto(run_url(waiting[0]))
        page.get_by_role("link", name="Send the signal").click()
        expect(page.get_by_label("Signal", exact=True)).to_have_value("approve")
        page.get_by_label("Payload").fill('{"by": "sam"}')
        page.get_by_role("button", name="Signal run order-1").click()
        expect(page.locator(".df h1")).to_have_text("order-1 Succeeded")

        page.goto(url("workflowrun_changelist"))
        page.locator("[name=status]:visible").select_option("waiting")
        expect(page.locator(".df-runs tbody tr")).to_have_count(2)
        expect(page.get_by_role("button", name="Cancel")).to_be_disabled()
        page.get_by_label("Select all runs").check()
        page.get_by_role("button", name="Cancel").click()
        page.get_by_role("button", name="Cancel 2 runs").click()
        expect(page.get_by_text("Cancelling 2 runs.")).to_be_visible()

    assert failed.result(30) == "parcel-1"
    assert waiting[0].result(30) == {"by": "sam"}
    until(lambda: all(each.status() == "cancelled" for each in waiting[1:]))


def test_an_open_page_refreshes_in_place_and_every_page_fits_a_phone(
    live_server, admin_client, flows, other_connection
):
    handle = workflows.approval.using(key="a-long-key-" * 20).start()
    flows.drain()

    with browsing(live_server, admin_client) as page:
        page.clock.install()
        page.goto(run_url(handle))
        page.locator("#entry-0 summary").click()
        other_connection.execute("SELECT signal_workflow(%s, 'other', '7')", [handle.key])
        page.clock.run_for(5000)
        expect(page.locator("#signals")).to_contain_text("Unread")
        expect(page.locator("#entry-0")).to_have_attribute("open", "")

        page.route("**/*", lambda route: route.abort(), times=1)
        page.clock.run_for(5000)
        expect(page.get_by_text("could not be refreshed")).to_be_visible()

        page.set_viewport_size({"width": 375, "height": 700})
        for address in (run_url(handle), url("workflowrun_changelist"), url("workflowrun_overview")):
            page.goto(address)
            assert page.locator("html").evaluate("root => root.scrollWidth") <= 375, address
