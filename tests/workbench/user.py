"""A user of the workbench, with or without a browser, and a small simulated plant."""

import base64
import html
import re
from uuid import uuid4

import numpy as np
import pandas as pd
from fastapi.testclient import TestClient

from softgauge.workbench.app import make_app
from softgauge.workbench.workspace import Workspace


class User:
    def __init__(self, folder, tokens=()):
        self.workspace = Workspace(folder)
        self.client = TestClient(make_app(folder, tokens), base_url="http://127.0.0.1")

    def sees(self, url, status=200, **query):
        return self._text(self.client.get(url, params=query), status)

    def posts(self, url, status=204, **form):
        lists = {name: value if isinstance(value, list) else [value] for name, value in form.items()}
        return self._text(self.client.post(url, json=lists), status)

    def adds(self, name, content, kind="exports", area="training", **more):
        part = {
            "name": name,
            "upload": uuid4().hex,
            "size": len(content),
            "offset": 0,
            "content": base64.b64encode(content).decode(),
        }
        return self.client.post(f"/files/{area}/{kind}/add", json=part | more)

    def buttons(self):
        """Of the question that was last seen: by label, what each one posts."""
        form = self.html.partition('class="warning question"')[2].partition("</form>")[0]
        hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form)
        return {
            html.unescape(label): {name: html.unescape(text) for name, text in [*hidden, ("answer", answer)]}
            for answer, label in re.findall(r'name="answer" value="([^"]*)"[^>]*>([^<]*)', form)
        }

    def is_asked(self):
        """The buttons of the question on the page Data."""
        self.html = self.client.get("/data/read").text
        return self.buttons()

    def answers(self, label, **more):
        self.posts("/reading/training", **self.is_asked()[label], **more)

    def _text(self, response, status):
        assert response.status_code == status, response.text
        self.html = response.text
        return " ".join(html.unescape(re.sub(r"<[^>]*>", "", response.text)).split())


def table(rows=900):
    rng = np.random.default_rng(0)
    flow, amps = (50 + rng.normal(size=rows).cumsum() % 7 for _ in range(2))
    level = 20 + rng.normal(size=rows)
    density = 30 + 0.5 * amps - 0.3 * flow + rng.normal(0, 0.05, rows)
    times = pd.date_range("2024-03-14", periods=rows, freq="1min")
    return pd.DataFrame({"time": times, "flow": flow, "amps <i>": amps, "level": level, "density": density})


def csv(frame):
    return frame.to_csv(index=False).encode()


def press(page, name):
    """In a browser, by keyboard."""
    button, link = (page.get_by_role(role, name=name, exact=True) for role in ("button", "link"))
    button.or_(link).filter(visible=True).press("Enter")


def enter(page, label, text):
    """Key by key, since Firefox tells of no change after text that a script has filled in."""
    page.get_by_label(label, exact=True).filter(visible=True).press("ControlOrMeta+a")
    page.keyboard.press("Delete")
    page.keyboard.type(text)
    page.keyboard.press("Tab")
