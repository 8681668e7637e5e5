"""Reading videos and animations, and predicting on them."""

import json
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import pipelines
from pipelines import UserError
from pipelines.io.video import CutShortError, Video, is_video
from tests import making
from tests.driving import command, refusal, rows_of
from tests.shipping.helpers import assert_agrees, json_lines

CODECS = {"mp4": "libx264", "mov": "libx264", "mkv": "libx264", "webm": "libvpx", "avi": "mpeg4"}
IRREGULAR_TIMES = [0, 0.04, 0.08, 0.5, 0.52, 1.3, 1.34, 2.0]


def write_clip(path, frames, times=None, configure=None, sound_seconds=0, codec=None):
    options = {"movflags": "faststart"} if path.suffix in (".mp4", ".mov") else {}
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec or CODECS[path.suffix[1:]], rate=25)
        stream.height, stream.width = frames[0].shape[:2]
        stream.bit_rate = 4_000_000
        if times:
            stream.codec_context.time_base = Fraction(1, 1000)
        if configure:
            configure(stream)
        sound = container.add_stream("aac", rate=8000, layout="mono") if sound_seconds else None
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = round(1000 * times[number]) if times else number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if sound:
            silence = np.zeros((1, 8000 * sound_seconds), np.float32)
            samples = av.AudioFrame.from_ndarray(silence, "fltp", "mono")
            samples.sample_rate, samples.pts = 8000, 0
            container.mux([*sound.encode(samples), *sound.encode()])
    return path


def read_clip(path, moments=None):
    moments, frames = [] if moments is None else moments, []
    with Video(path).open() as (reader, _):
        for moment, read_pixels in reader:
            moments.append(moment)
            frames.append(read_pixels())
    return moments, frames


def scenes(count, height=48, width=64):
    return [making.smooth(height, width, seed) for seed in range(count)]


def assert_similar(found, expected):
    assert found.shape == expected.shape
    assert np.abs(found.astype(int) - expected).mean() < 8


@pytest.mark.parametrize("suffix", CODECS)
def test_a_whole_clip_gives_every_frame_and_a_cut_one_says_where_it_ends(tmp_path, suffix):
    path = write_clip(tmp_path / f"a: é.{suffix}", scenes(40))
    moments, frames = read_clip(path)
    assert moments == [(number, pytest.approx(number / 25)) for number in range(40)]
    assert_similar(frames[17], scenes(40)[17])

    content = path.read_bytes()
    for fraction in (0.35, 0.5, 0.75):
        path.write_bytes(content[: int(fraction * len(content))])
        moments = []
        with pytest.raises(CutShortError) as raised:
            read_clip(path, moments)
        assert 2 < len(moments) < 39
        assert f"ends at frame {len(moments) - 1}, after {moments[-1].seconds:.2f} s" in str(
            raised.value
        )


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize("start", [0, 3])
def test_a_variable_rate_a_late_start_and_longer_sound_are_obeyed(tmp_path, suffix, start):
    times = [start + time for time in IRREGULAR_TIMES]
    path = write_clip(tmp_path / f"a.{suffix}", scenes(8), times, sound_seconds=7)
    assert [moment.seconds for moment in read_clip(path)[0]] == pytest.approx(IRREGULAR_TIMES)


@pytest.mark.parametrize(("suffix", "codec"), [("avi", "libx264"), ("ts", "libx264")])
def test_reordered_frames_keep_their_times(tmp_path, suffix, codec):
    path = write_clip(tmp_path / f"a.{suffix}", [making.smooth(48, 64)] * 20, codec=codec)
    assert [moment.seconds for moment in read_clip(path)[0]] == pytest.approx(np.arange(20) / 25)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_the_rotation_tag_is_obeyed(tmp_path, degrees, is_mirrored):
    [stored] = scenes(1)
    path = write_clip(
        tmp_path / "a.mp4",
        [stored] * 2,
        configure=lambda stream: stream.set_display_rotation(degrees, hflip=is_mirrored),
    )
    rotated = np.rot90(stored, degrees // 90)  # FFmpeg counts anticlockwise, and mirrors after.
    assert_similar(read_clip(path)[1][1], rotated[:, ::-1] if is_mirrored else rotated)


def test_wide_pixels_are_made_square(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    assert (
        read_clip(write_clip(tmp_path / "a.mp4", scenes(2), configure=widen))[1][0].shape[1] == 96
    )


@pytest.mark.parametrize("suffix", ["gif", "png", "webp"])
def test_an_animation_is_a_video_with_its_own_durations(tmp_path, suffix):
    first, *others = (Image.fromarray(pixels) for pixels in scenes(4))
    path = tmp_path / f"a.{suffix}"
    first.save(path, save_all=True, append_images=others, duration=[50, 300, 20, 20], lossless=True)
    assert is_video(path)
    assert not is_video(making.save(tmp_path / f"still.{suffix}", scenes(1)[0]))
    moments, frames = read_clip(path)
    assert [moment.seconds for moment in moments] == [0, 0.05, 0.35, 0.37]
    assert_similar(frames[2][..., :3], scenes(4)[2])

    path.write_bytes(path.read_bytes()[: path.stat().st_size * 5 // 8])
    if suffix != "webp":  # Its decoder reads no part of a file that is cut short.
        assert is_video(path)
        with pytest.raises(CutShortError, match="ends at frame 1"):
            read_clip(path)


def test_a_playlist_or_a_text_with_a_videos_name_is_refused(tmp_path, monkeypatch):
    write_clip(tmp_path / "other.mp4", scenes(2))
    path = tmp_path / "a.mp4"
    for text in ("", "hello", "ffconcat version 1.0\nfile other.mp4\n"):
        path.write_text(text)
        with pytest.raises(UserError, match=r"a\.mp4 cannot be read as a video"):
            read_clip(path)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UserError, match="`video` extra"):
        read_clip(path)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    paths = sorted(pipelines.load("dataset=image_boxes").data.root.glob("val/images/*"))[:8]
    stored = [np.rot90(np.asarray(Image.open(path).convert("RGB"))) for path in paths]
    path = tmp_path_factory.mktemp("clips") / "clip.mp4"
    return write_clip(
        path, stored, IRREGULAR_TIMES, lambda stream: stream.set_display_rotation(-90)
    )


@pytest.mark.slow
def test_a_detector_gives_rows_with_frames_and_an_upright_overlay(runs, exports, clip, tmp_path):
    frames = read_clip(clip)[1][::3]
    expected = pipelines.open_run(runs("detect")).predict(frames)
    for number, folder in enumerate((runs("detect"), exports("detect"))):
        output = tmp_path / str(number)
        asked = f"run={folder}", f"input={clip}", f"output={output}", "every=3", "overlay=true"
        command("predict", *asked)
        rows = rows_of(output / "predictions.csv")
        assert list(rows[0])[:4] == ["path", "frame", "seconds", "class"]
        for frame, outputs in zip((0, 3, 6), expected, strict=True):
            own = [row for row in rows if row["frame"] == str(frame)]
            seconds = [float(row["seconds"]) for row in own]
            assert seconds == [IRREGULAR_TIMES[frame]] * len(outputs["boxes"])
            boxes = np.float32([[row[k] for k in ("x0", "y0", "x1", "y1")] for row in own])
            np.testing.assert_allclose(boxes.reshape(-1, 4), outputs["boxes"], atol=0.02)

        moments, drawn = read_clip(output / "overlays/clip.mp4")
        assert [moment.seconds for moment in moments] == pytest.approx(IRREGULAR_TIMES[::3])
        assert drawn[0].shape == (96, 128, 3)
        [still] = pipelines.open_run(runs("detect")).predict(frames[1], overlay=True)
        errors = [np.abs(drawn[1].astype(int) - k).mean() for k in (still["overlay"], frames[1])]
        assert errors[0] < errors[1]


@pytest.mark.slow
def test_each_frame_gets_its_objects_and_its_image_of_numbers(exports, tmp_path):
    paths = sorted(pipelines.load("dataset=image_instances").data.root.glob("val/*.jpg"))[:8]
    images = [np.asarray(Image.open(path)) for path in paths]
    clip = write_clip(tmp_path / "clip.mp4", images, IRREGULAR_TIMES)
    export = pipelines.open_export(exports("instances"))
    export.write_predictions(tmp_path / "out", clip, overlay=True, every=3)

    [expected] = export.predict(read_clip(clip)[1][3])
    rows = [row for row in rows_of(tmp_path / "out/predictions.csv") if row["frame"] == "3"]
    assert [int(row["area"]) for row in rows] == expected["areas"].tolist() != []
    numbers = Image.open(tmp_path / "out" / rows[0]["instances"])
    np.testing.assert_array_equal(numbers, expected["instances"][..., 0])
    assert len(read_clip(tmp_path / "out/overlays/clip.mp4")[1]) == 3
    assert len(rows_of(tmp_path / "out/counts.csv")) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "task", ["classify", "multilabel", "regress", "segment", "restore", "landmarks"]
)
def test_every_task_predicts_and_draws_on_a_video(exports, clip, tmp_path, task):
    export = pipelines.open_export(exports(task))
    assert export.write_predictions(tmp_path / "out", clip, overlay=True, every=4) == 2
    rows = rows_of(tmp_path / "out/predictions.csv")
    assert [(row["frame"], row["seconds"]) for row in rows] == [("0", "0.0"), ("4", "0.52")]
    assert len(read_clip(tmp_path / "out/overlays/clip.mp4")[1]) == 2
    if task in ("segment", "restore"):
        assert rows[1].get("mask", rows[1].get("image")) == "clip/000004.png"

    frame = read_clip(clip)[1][4]
    options = {"threshold": 0.001} if task == "segment" else {}  # The clip has none of its objects.
    found = export.predict(clip, every=4, overlay=True, **options)[1]
    assert (found["frame"], found["seconds"]) == (4, 0.52)
    assert not np.array_equal(found["overlay"], frame)
    assert_agrees(found, export.predict(frame, **options)[0])


@pytest.mark.slow
def test_a_cut_clip_keeps_its_predictions_and_ends_in_an_error(exports, tmp_path, capsys):
    path = write_clip(tmp_path / "a.mp4", scenes(40))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    asked = f"run={exports('classify')}", f"input={path}", f"output={tmp_path}/out", "overlay=true"
    message = refusal(capsys, "predict", *asked)
    rows = rows_of(tmp_path / "out/predictions.csv")
    assert f"ends at frame {rows[-1]['frame']}" in message
    assert len(read_clip(tmp_path / "out/overlays/a.mp4")[0]) == len(rows) > 5
    assert "cut short" in json.loads((tmp_path / "out/prediction.json").read_text())["error"]


@pytest.mark.slow
def test_an_animation_in_a_folder_is_one_image_and_the_log_says_so(exports, clip, tmp_path, capsys):
    first, *others = (Image.fromarray(pixels) for pixels in scenes(3))
    first.save(tmp_path / "a.gif", save_all=True, append_images=others)
    run = f"run={exports('classify')}"
    command("predict", run, f"input={tmp_path}")
    printed = capsys.readouterr()
    [still] = json_lines(printed.out)
    assert "a.gif is animated" in printed.err
    command("predict", run, f"input={tmp_path}/a.gif")
    lines = json_lines(capsys.readouterr().out)
    assert [line["frame"] for line in lines] == [0, 1, 2]
    assert lines[0]["probabilities"] == still["probabilities"]
    assert f"input={clip}" in refusal(capsys, "predict", run, f"input={clip.parent}")
