"""`pipelines serve`: its requests, its limits, its shutdown and its page."""

import base64
import io
import json
import shutil
import signal
import socket
import struct
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from PIL import Image

import pipelines
from tests import making
from tests.driving import refusal, wait_for
from tests.serving import browser_page, served
from tests.shipping.helpers import save_rotated

pytestmark = pytest.mark.slow
HOSTILE_NAMES = ["<img src=x onerror=alert(1)>", "</script><b>é", '"a" & b']


@pytest.fixture(scope="module")
def export(exports, tmp_path_factory):
    folder = shutil.copytree(exports("detect"), tmp_path_factory.mktemp("served") / "<i>model")
    record = json.loads((folder / "export.json").read_text())
    (folder / "export.json").write_text(json.dumps(record | {"classes": HOSTILE_NAMES}))
    return folder


@pytest.fixture(scope="module")
def client(export):
    with served(export, "max_bytes=200000", "max_pixels=1000000", "max_queue=8") as client:
        yield client


@pytest.fixture(scope="module")
def photo():
    return sorted(pipelines.load("dataset=image_boxes").data.root.glob("val/images/*"))[0]


def start_upload(client, content):
    """Return a connection that has sent all of a request but its last byte."""
    connection = socket.create_connection((client.base_url.host, client.base_url.port))
    head = f"POST /predict HTTP/1.1\r\nHost: test\r\nContent-Length: {len(content)}\r\n\r\n"
    connection.sendall(head.encode() + content[:-1])
    return connection


def png_stating(width, height):
    content = bytearray(making.encoded(making.noise(8, 8, 3)))
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return bytes(content)


def test_a_body_and_a_form_give_the_same_answer_on_loopback(client, photo):
    assert client.base_url.host == "127.0.0.1"
    # This is the type that `curl --data-binary` states.
    as_curl = {"Content-Type": "application/x-www-form-urlencoded"}
    answer = client.post("/predict", content=photo.read_bytes(), headers=as_curl).json()
    assert answer["boxes"]
    for field in ("file", "image"):
        from_form = client.post("/predict", files={field: ("é.png", photo.read_bytes())}).json()
        assert from_form == answer | {"path": "é.png"}


def test_bad_requests_get_their_cause(client, photo):
    content = photo.read_bytes()
    cases = [
        ({"content": b""}, 400, "empty"),
        ({"content": b"hello"}, 400, "not an image"),
        ({"content": str(photo).encode()}, 400, "not an image"),
        ({"json": {"url": f"{client.base_url}/health", "path": str(photo)}}, 400, "not an image"),
        ({"content": content[: len(content) // 2]}, 400, "damaged"),
        ({"content": making.encoded(making.cube(9, 9, 1)[..., 0])}, 400, "uint16"),
        ({"content": bytes(200_001)}, 413, "200,000 bytes"),
        ({"content": iter([bytes(50_000)] * 5)}, 413, "200,000 bytes"),
        ({"files": {"file": bytes(200_001)}}, 413, "200,000 bytes"),
        ({"content": png_stating(1001, 1000)}, 413, "1,000,000 pixels"),
        ({"content": png_stating(60_000, 60_000)}, 413, "1,000,000 pixels"),
        ({"content": making.encoded(making.noise(1, 900))}, 413, "900x1"),
        ({"files": {"file": (None, str(photo))}}, 400, "no file"),
        ({"files": {"a": content, "b": content}}, 400, "only file"),
        ({"files": {"file": content}, "data": {"threshold": "0.1"}}, 400, "in the address"),
        ({"content": b"x", "headers": {"Content-Type": "multipart/form-data"}}, 400, "form"),
        ({"content": content, "params": {"threshold": "nan"}}, 422, "threshold"),
        ({"content": content, "params": {"threshold": 1.5}}, 422, "threshold"),
        ({"content": content, "params": {"style": "bold"}}, 400, "glyphs"),
    ]
    for request, status, cause in cases:
        response = client.post("/predict", **request)
        assert (response.status_code, cause in response.text) == (status, True), response.text
    assert client.get("/health").json()["open_requests"] == 0


def test_a_bad_image_fails_alone_among_good_ones(client, photo):
    contents = [photo.read_bytes(), photo.read_bytes()[:200]] * 16
    with ThreadPoolExecutor(8) as pool:
        responses = pool.map(lambda content: client.post("/predict", content=content), contents)
        assert [response.status_code for response in responses] == [200, 400] * 16


def test_a_full_queue_gets_503_and_recovers(client, photo):
    connections = [start_upload(client, photo.read_bytes()) for _ in range(8)]
    wait_for(lambda: client.get("/health").json()["open_requests"] == 8)
    response = client.post("/predict", content=photo.read_bytes())
    assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
    for connection in connections:
        connection.close()
    wait_for(lambda: client.get("/health").json()["open_requests"] == 0)
    assert client.post("/predict", content=photo.read_bytes()).status_code == 200


def test_sigterm_lets_an_open_request_finish(export, photo):
    def is_closed():
        try:
            client.get("/health")
        except httpx.TransportError:
            return True

    content = photo.read_bytes()
    with served(export) as client, start_upload(client, content) as connection:
        wait_for(lambda: client.get("/health").json()["open_requests"] == 1)
        client.process.send_signal(signal.SIGTERM)
        wait_for(is_closed)
        connection.sendall(content[-1:])
        response = connection.makefile("rb").read()
        assert response.startswith(b"HTTP/1.1 200")
        assert json.loads(response.partition(b"\r\n\r\n")[2])["boxes"]
        assert client.process.wait(60) == 0


def test_serve_names_a_busy_port_a_missing_extra_and_a_gan(
    client, export, runs, capsys, monkeypatch
):
    asked = ("serve", f"run={export}", f"port={client.base_url.port}")
    assert "Address already in use" in refusal(capsys, *asked)
    assert "takes no image" in refusal(capsys, "serve", f"run={runs('gan')}", "port=0")
    monkeypatch.setitem(sys.modules, "fastapi", None)
    assert "`serve` extra" in refusal(capsys, *asked)


def wait_for_answer(page):
    page.wait_for_selector("#result[aria-busy=false]", state="attached")
    return page.locator("#rows tr td:first-child").all_text_contents()


def canvas_pixels(page):
    address = page.evaluate("document.getElementById('picture').toDataURL()")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))))[..., :3]


def test_the_page_draws_boxes_on_a_phone_by_keyboard_and_keeps_names_as_text(
    client, photo, tmp_path
):
    upright = np.asarray(Image.open(photo).convert("RGB"))
    path = save_rotated(tmp_path / "<b>photo.jpg", upright, 6)

    def ask(**options):
        return client.post("/predict", content=path.read_bytes(), params=options).json()

    with browser_page(width=360) as page:
        page.goto(str(client.base_url))
        with page.expect_file_chooser() as chooser:
            page.keyboard.press("Tab")
            page.keyboard.press("Space")
        chooser.value.set_files(path)
        answer = ask()
        assert wait_for_answer(page) == answer["names"] != []
        assert page.text_content("#status").startswith("<b>photo.jpg")
        assert page.text_content("h1") == "<i>model"
        assert page.locator("b, i, img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        pixels = canvas_pixels(page)
        assert pixels.shape[:2] == (768, 1024)
        x0, _, x1, y1 = np.array(answer["boxes"][0]) * 8
        colour = page.evaluate(f"settings.colours[{answer['labels'][0] + 1}]")
        assert pixels[min(int(y1), 767), int((x0 + x1) / 2)].tolist() == colour

        page.keyboard.press("Tab")
        page.keyboard.press("End")
        assert wait_for_answer(page) == []
        page.keyboard.press("Home")
        page.keyboard.press("PageUp")
        assert wait_for_answer(page) == ask(threshold=0.1)["names"]
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        assert wait_for_answer(page) == answer["names"]

        page.evaluate("""() => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File(["hello"], "notes.txt"));
            document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
        }""")
        wait_for_answer(page)
        assert "notes.txt: The image cannot be used" in page.text_content("#status")

        page.click("text=its API")
        assert page.locator("h2").all_text_contents() == ["POST /predict", "GET /health"]
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert "requestBody" in client.get("/openapi.json").json()["paths"]["/predict"]["post"]


def test_the_page_reads_16_bit_numbers_and_outlines_each_object(exports):
    path = pipelines.load("dataset=image_instances").data.root / "val/003.jpg"
    export = pipelines.open_export(exports("instances"))
    [outputs] = export.predict(path)
    ramp = np.add.outer(np.arange(40) ** 3, np.arange(50) * 97).astype(np.uint16)
    numbers = np.vstack([ramp, np.random.default_rng(0).integers(0, 2**16, (40, 50), np.uint16)])
    file = io.BytesIO()
    Image.fromarray(numbers).save(file, "PNG", optimize=True)

    with served(export.path) as client, browser_page() as page:
        answer = client.post("/predict", content=path.read_bytes()).json()
        page.goto(str(client.base_url))
        page.set_input_files("#file", path)
        assert wait_for_answer(page) == answer["names"] != []
        pixels = canvas_pixels(page)
        colour = page.evaluate(f"settings.colours[{answer['labels'][0] + 1}]")
        script = "async (png) => [...(await loadNumbers(png)).numbers]"
        decoded = page.evaluate(script, base64.b64encode(file.getvalue()).decode())

    assert decoded == numbers.ravel().tolist()
    assert answer["areas"] == outputs["areas"].tolist()
    y, x = np.argwhere(outputs["instances"][..., 0] == 1)[0]
    assert pixels[8 * y, 8 * x].tolist() == colour


@pytest.mark.parametrize(
    "task", ["classify", "multilabel", "regress", "segment", "restore", "landmarks", "glyph"]
)
def test_the_page_shows_every_type_of_output(exports, task):
    path = sorted(pipelines.load("dataset=image_masks").data.root.glob("val/images/*"))[0]
    export = pipelines.open_export(exports(task))
    [outputs] = export.predict(path, **{"style": export.classes[0]} if task == "glyph" else {})
    with served(export.path) as client, browser_page() as page:
        page.goto(str(client.base_url))
        page.set_input_files("#file", path)
        names = wait_for_answer(page)
        assert page.text_content("#status") == path.name
        assert page.locator("#threshold").count() == (task in ("multilabel", "segment"))
        assert canvas_pixels(page).std() > 0

    if task == "classify":
        assert names[0] == export.classes[outputs["probabilities"].argmax()]
    elif task == "multilabel":
        assert set(names) == set(np.compress(outputs["tags"], export.classes))
    elif task == "segment":
        assert names == [export.classes[label] for label in np.unique(outputs["mask"])]
    else:
        assert len(names) == len(outputs.get("points", outputs.get("value", ["size"])))
