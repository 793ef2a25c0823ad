"""A coordinator's HTTP side, as a script and as a browser see it."""

import contextlib
import http.client
import json
import re

from pool import PATIENCE, Process, until


def exchange(address, method, path, headers=None, body=None):
    """Returns the response, with its body as `text`."""
    with contextlib.closing(http.client.HTTPConnection(address, timeout=PATIENCE)) as connection:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        response.text = response.read().decode()
        return response


class Site:
    """Starts the pool's coordinator."""

    def __init__(self, pool, *flags, **options):
        pool.start("--http", "127.0.0.1:0", *flags, **options)
        self.address = pool.coordinator.says(r"dashboard at http://(\S+)/;")[1]
        self.credential_file = pool.dir / "state/muster/coordinator/http-token"
        self.credential = self.credential_file.read_text().strip()

    def get(self, path, headers=None):
        if headers is None:
            headers = {"Authorization": f"Bearer {self.credential}"}
        return exchange(self.address, "GET", path, headers)

    def api(self, path):
        response = self.get(f"/api/v1/{path}")
        assert response.status == 200, response.text
        return json.loads(response.text)


class Browser:
    """Headless Chromium, driven by the WebDriver protocol."""

    def __init__(self, pool):
        env = {**pool.env, "HOME": str(pool.dir)}
        driver = Process(["chromedriver", "--port=0"], env, pool.dir / "driver.log", pool.dir)
        pool.processes.append(driver)
        self.address = "127.0.0.1:" + driver.says(r"successfully on port (\d+)")[1]
        self.session = "/session"
        # Chromium's sandbox cannot be had as root. It is given no host to reach but the test's.
        flags = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--window-size=1280,1100",
            f"--user-data-dir={pool.dir}/browser",
        ]
        wanted = {"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}}
        self.session += "/" + self.call("", capabilities={"alwaysMatch": wanted})["sessionId"]

    def call(self, path, **arguments):
        response = exchange(self.address, "POST", self.session + path, body=json.dumps(arguments))
        assert response.status == 200, response.text
        return json.loads(response.text)["value"]

    def open(self, site, page=""):
        self.call("/url", url=f"http://{site.address}/?token={site.credential}{page}")

    def evaluate(self, expression, *args):
        return self.call("/execute/sync", script=f"return {expression}", args=args)

    def text(self, selector):
        return self.evaluate("document.querySelector(arguments[0])?.innerText ?? ''", selector)

    def count(self, selector):
        return self.evaluate("document.querySelectorAll(arguments[0]).length", selector)

    def shows(self, selector, pattern):
        until(
            lambda: re.search(pattern, self.text(selector)),
            lambda: f"no {pattern!r} in:\n{self.text('body')}\n{self.complaints()}",
        )

    def click(self, selector):
        self.evaluate("document.querySelector(arguments[0]).click()", selector)

    def type(self, selector, text):
        (element,) = self.call("/element", using="css selector", value=selector).values()
        self.call(f"/element/{element}/value", text=text)

    def devtools(self, command, **parameters):
        return self.call("/goog/cdp/execute", cmd=command, params=parameters)

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.devtools("Emulation.setEmulatedMedia", features=features)

    def complaints(self):
        messages = [entry["message"] for entry in self.call("/se/log", type="browser")]
        return [message for message in messages if not message.startswith("chrome://")]

    def close(self):
        exchange(self.address, "DELETE", self.session)
