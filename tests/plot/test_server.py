"""The plotter's server and the pictures that it computes."""

import http.client
import json
import random

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from pcd_reference import DTYPES
from pcd_reports.commands import plot
from pcd_reports.plot import PlotServer

VIEW = {"rows": [[0, 1], [1, -1], [1, 0]], "tau": 0.02, "dtype": "float64"}


def request(server, path="/solve", body=None, **headers):
    connection = http.client.HTTPConnection(*server.server_address)
    headers = {"Content-Type": "application/json"} | headers
    connection.request("GET" if body is None else "POST", path, body, headers)
    with connection.getresponse() as response:
        reply = response.status, json.loads(response.read())
    connection.close()
    return reply


def picture(server, **changes):
    status, reply = request(server, body=json.dumps(VIEW | changes))
    assert status == 200, reply
    return reply


def area(polygon):
    x, y = np.reshape(polygon, (-1, 2)).T
    return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2


def test_the_region_is_the_view_cut_by_each_half_plane(server):
    found = picture(server, rows=[[-1, -1], [5, 0], [0, 0.5]], tau=0.25, extent=2)
    assert area(found["region"]) == pytest.approx(1.75**2)
    assert found["solution"] == pytest.approx([0.25, 0.25])
    assert found["output"] == pytest.approx([1, 1])
    first = found["constraints"][0]
    assert np.allclose(first["boundary"], [[0.25, -2], [0.25, 2]])
    assert area(first["excluded"]) == pytest.approx(2.25 * 4)
    assert found["text"]["active"] == "active: g₂, g₃"


def test_a_region_may_be_a_line_or_nothing(server):
    opposite = [[1, 1], [0.3, 0.1], [-0.3, -0.1]]
    line = picture(server, rows=opposite, tau=0)["region"]
    assert area(line) == pytest.approx(0, abs=1e-9)
    assert np.ptp(line, axis=0).max() > 1
    nothing = picture(server, rows=opposite)
    assert (nothing["region"], nothing["solution"]) == ([], None)


def test_any_view_is_drawn_and_the_solution_meets_every_constraint(server):
    rng, solved = random.Random(0), 0
    for _ in range(100):
        values = [0, 0, 1, -1, 1e-300, 1e30, *(rng.uniform(-2, 2) for _ in range(12))]
        rows = [rng.choices(values, k=2) for _ in range(rng.randint(2, 5))]
        found = picture(server, rows=rows, tau=rng.choice([0, 0.02, 1]), dtype=rng.choice(DTYPES))
        for constraint in found["constraints"] if found["solution"] else []:
            normal, offset = constraint["half_plane"]
            slack = 1e-9 * (1 + np.abs(found["solution"]).max())
            assert np.dot(normal, found["solution"]) >= offset - slack
            solved += 1
    assert solved > 50


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rows": [[0, 1]]}, "2 to 5 gradients"),
        ({"rows": [[0, 1]] * 6}, "2 to 5 gradients"),
        ({"rows": [[0, 1], [1, 2, 3]]}, "two numbers"),
        ({"rows": [[0, 1], [float("nan"), 0]]}, "a coordinate is nan"),
        ({"tau": 2}, "τ is 2, and must be a number from 0 to 1"),
        ({"dtype": "int8"}, "dtype is 'int8'"),
        ({"extent": 0}, "extent is 0"),
        ({"overlays": ["quadprog"]}, "overlays"),
    ],
)
def test_a_bad_view_is_refused_with_the_cause(server, changes, message):
    status, reply = request(server, body=json.dumps(VIEW | changes))
    assert status == 400
    assert message in reply["error"]


def test_only_its_own_page_is_served(server):
    body = json.dumps(VIEW)
    assert server.server_address[0] == "127.0.0.1"
    assert request(server, "/presets.json", Host=f"localhost:{server.port}")[0] == 200
    assert request(server, "/presets.json", Host="example.invalid")[0] == 403
    assert request(server, body=body, Host="example.invalid")[0] == 403
    assert request(server, body=body, **{"Content-Type": "text/plain"})[0] == 415
    assert request(server, body="", **{"Content-Length": "5000"})[0] == 413
    assert request(server, body="{")[0] == 400
    assert request(server, "/../_server.py")[0] == 404


def test_the_command_prints_its_address_and_refuses_a_port_in_use(server, monkeypatch):
    def interrupted(self):
        raise KeyboardInterrupt

    app = typer.Typer()
    app.command()(plot.command)
    monkeypatch.setattr(PlotServer, "serve_forever", interrupted)
    result = CliRunner().invoke(app, ["--no-browser"])
    assert result.exit_code == 0
    assert "http://127.0.0.1:" in result.stdout
    result = CliRunner().invoke(app, ["--no-browser", "--port", str(server.port)])
    assert result.exit_code == 2
    assert "--port" in result.stderr
