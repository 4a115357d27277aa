"""The page in Firefox, driven through its Marionette protocol."""

import subprocess
import time

import pytest
from marionette_driver import Wait
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

from tests.labeling.web.browser_utils import INPUT_DELAY_MS, X, find_executable, serve_table
from tests.sample_files import read_text_frame

pytestmark = pytest.mark.slow
# Use any free port, and make no network requests.
_PREFERENCES = """
user_pref("marionette.port", 0);
user_pref("messaging-system.rsexperimentloader.enabled", false);
user_pref("network.dns.disabled", true);"""
_INJECT_FAULTS_SCRIPT = """
const originalFetch = window.fetch, faults = ["slow", "fail"];
window.fetch = async (url, options) => {
  const fault = url === "annotation" && faults.shift();
  if (fault) await new Promise((resolve) => setTimeout(resolve, 1500));
  if (fault === "fail") return Response.json({ error: "Disk full." }, { status: 400 });
  return originalFetch(url, options);
};"""
_FIND_ELEMENT_SCRIPT = """
const [selector, text] = arguments;
return [...document.querySelectorAll(selector)].find((node) => node.innerText.includes(text));"""


@pytest.fixture
def firefox(tmp_path):
    (profile := tmp_path / "profile").mkdir()
    (profile / "user.js").write_text(_PREFERENCES)
    command = [
        find_executable("firefox", "firefox-esr"),
        "--headless",
        "--marionette",
        "--profile",
        profile,
    ]
    with subprocess.Popen(command) as process:
        try:
            port = profile / "MarionetteActivePort"
            Wait(None, 120).until(lambda _: port.exists() and port.read_text())
            driver = Marionette(port=int(port.read_text()))
            driver.start_session()
            yield driver
            driver.delete_session()
        finally:
            process.terminate()


def test_page_in_firefox_with_slow_and_failing_saves_writes_the_output(firefox, tmp_path):
    def find_element(selector, text=""):
        return Wait(firefox, 40).until(
            lambda _: firefox.execute_script(_FIND_ELEMENT_SCRIPT, [selector, text])
        )

    def type_keys(*texts):
        for text in texts:
            firefox.actions.sequence("key", "keys").send_keys(text).perform()
            find_element("main[aria-busy=false]")
            time.sleep(INPUT_DELAY_MS / 1000)

    X.to_csv(tmp_path / "t.csv", index=False)
    with serve_table(tmp_path / "t.csv") as (session, address):
        firefox.navigate(address)
        find_element("textarea:focus")
        type_keys("billing, delivery, login")
        find_element("button", "Add classes").click()
        find_element(".cards li")
        firefox.execute_script(_INJECT_FAULTS_SCRIPT, sandbox=None)
        type_keys(Keys.ESCAPE, "11/log" + Keys.RETURN)
        assert list(session.labels.values()) == ["billing"]
        type_keys(Keys.RETURN + "u")
        find_element("#error", "Not saved")
        type_keys("3", "2", "u", "s", "e" + Keys.ARROW_DOWN + Keys.RETURN, "2")
        assert list(session.labels.values()) == ["login", "delivery"]
        type_keys("f")
        find_element("#preview")
        type_keys(Keys.RETURN)
        find_element("#finished")
    output = read_text_frame(tmp_path / "t.labeled.csv")
    # The skipped row of the sample must still be labeled without a prediction.
    assert output["comet_review"][output["comet_label"] == ""].tolist() == ["sample"]
