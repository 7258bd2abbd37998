import io
from pathlib import Path

import PIL.Image
import pytest
from PIL import ImageCms

from tui.base.errors import DeckError
from tui.message import images
from tui.message.parts import Attachment, Image, Text
from tui.message.typed import with_marked_mentions
from tui.selftest.pictures import picture
from tui.session.chat import attachments


def saved(source, kind="PNG", **options):
    source.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def first_pixel(data):
    return tuple(images.pixels(images.from_bytes("x", data))[:3])


@pytest.mark.parametrize(
    ("mode", "colour", "kind", "expected"),
    [
        ("RGB", (200, 0, 0), "WEBP", (200, 0, 0)),
        ("RGB", (200, 0, 0), "GIF", (200, 0, 0)),
        ("CMYK", (0, 255, 255, 55), "JPEG", (200, 0, 0)),
        ("L", 90, "JPEG", (90, 90, 90)),
        ("I;16", 90 * 257, "PNG", (90, 90, 90)),
        ("RGB", (200, 0, 0), "AVIF", (200, 0, 0)),
        ("RGB", (200, 0, 0), "BMP", (200, 0, 0)),
        ("CMYK", (0, 255, 255, 55), "TIFF", (200, 0, 0)),
        ("I;16B", 90 * 257, "TIFF", (90, 90, 90)),
        ("F", 90 / 255, "TIFF", (90, 90, 90)),
        ("RGBA", (0, 0, 0, 0), "AVIF", (255, 255, 255)),
        ("RGBA", (0, 0, 0, 128), "PNG", (127, 127, 127)),
        ("1", 1, "PNG", (255, 255, 255)),
        ("RGBA", (0, 0, 0, 0), "PNG", (255, 255, 255)),
        ("LA", (0, 0), "PNG", (255, 255, 255)),
    ],
)
def test_every_kind_of_file_gives_its_colour(mode, colour, kind, expected):
    data = saved(PIL.Image.new(mode, (16, 16), colour), kind)
    assert first_pixel(data) == pytest.approx(expected, abs=3)


# The picture of the next test. It is a file because every HEIC encoder for Python is under the GPL.
HEIC = Path(__file__).with_name("turned.heic").read_bytes()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "HEIC"])
def test_every_kind_of_file_is_turned_upright_once(kind):
    photo, exif = PIL.Image.new("RGB", (128, 64), "red"), PIL.Image.Exif()
    photo.paste("blue", (0, 32, 128, 64))
    exif[0x0112] = 6
    data = HEIC if kind == "HEIC" else saved(photo, kind, exif=exif)
    for found in (images.from_header("x", data)[0], images.from_bytes("x", data)):
        assert (found.width, found.height) == (64, 128)
    assert first_pixel(data) == pytest.approx((0, 0, 255), abs=6)
    with pytest.raises(images.BadImage):
        images.from_bytes("x", data[: len(data) * 3 // 4])


@pytest.mark.parametrize(("mode", "key"), [("P", 0), ("L", 0), ("I;16", 0), ("RGB", (0, 0, 0))])
def test_a_colour_that_stands_for_transparency(mode, key):
    assert first_pixel(saved(PIL.Image.new(mode, (8, 8)), transparency=key)) == (255, 255, 255)


def test_a_white_drawing_on_nothing_stays_visible():
    drawing = PIL.Image.new("RGBA", (8, 8))
    drawing.paste("white", (4, 4, 8, 8))
    assert set(images.pixels(images.from_bytes("x", saved(drawing)))) == {0, 255}


def test_thin_lines_of_a_palette_survive_scaling():
    stripes = PIL.Image.frombytes("L", (8192, 64), b"\0\xff" * 4096 * 64).convert("P")
    assert images.pixels(images.from_bytes("x", saved(stripes)))[300] == pytest.approx(128, abs=3)


@pytest.mark.parametrize(("mode", "kind"), [("RGB", "JPEG"), ("RGBA", "PNG"), ("P", "PNG")])
def test_a_colour_profile_is_applied_unless_it_is_damaged(mode, kind):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    red = PIL.Image.new("RGB", (8, 8), "red").convert(mode)
    for profile, colour in ((swapped, (0, 0, 255)), (b"junk", (255, 0, 0))):
        assert first_pixel(saved(red, kind, icc_profile=profile)) == pytest.approx(colour, abs=6)


def test_a_photo_is_turned_upright_and_scaled_down():
    photo, exif = PIL.Image.new("RGB", (5000, 1000), "red"), PIL.Image.Exif()
    photo.paste("blue", (0, 500, 5000, 1000))
    exif[0x0112] = 6  # to be turned clockwise, which brings the bottom to the left
    found = images.from_bytes("photo", data := saved(photo, "JPEG", exif=exif))
    assert (found.width, found.height, found.data) == (819, 4096, data)
    unread, pixels = images.from_header("photo", data)
    assert (unread.width, unread.height, pixels) == (819, 4096, 5_000_000)
    assert first_pixel(data) == pytest.approx((0, 0, 255), abs=3)
    assert len(images.pixels(found)) == 3 * 819 * 4096 and len(found.thumbnail) == 20


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: picture()[:-200], "damaged"),
        (lambda: picture(kind="PPM"), "not a PNG, JPEG, HEIC"),
        (lambda: b"", "not a PNG"),
        (lambda: picture(size=(500, 2)), "200 times as long"),
        (lambda: saved(PIL.Image.new("1", (11_000, 11_000))), "120 megapixels"),
        (lambda: picture() + bytes(images.MAX_BYTES), "limit of 32M"),
    ],
)
def test_a_bad_file_names_its_fault(make, words):
    with pytest.raises(DeckError, match=f"^shot.png .*{words}"):
        images.from_bytes("shot.png", make())


def test_mentions_globs_and_pasted_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.PNG", "my shot.png", "no-suffix"):
        (tmp_path / name).write_bytes(picture())
    (tmp_path / "notes.txt").write_text("hi")

    def kinds(typed):
        return [
            type(part)
            for part in attachments.Attacher().with_mentions(with_marked_mentions((Text(typed),)))
        ]

    assert kinds("see @a.PNG, @no-suffix") == [Text, Image, Text, Image]
    assert kinds("@./*") == [Attachment] and kinds("@*.png") == [Image]
    shot = tmp_path / "my shot.png"
    for pasted in (f"{shot}\n", f"'{shot}' ", str(shot).replace(" ", "\\ "), shot.as_uri()):
        assert attachments.pasted_images(pasted) == [shot]
    for pasted in ("notes.txt", "missing.png", "look at a.PNG", "a\0.png"):
        assert attachments.pasted_images(pasted) == []


def test_a_png_whose_metadata_has_a_wrong_checksum_is_shown():
    data = bytearray(saved(PIL.Image.new("RGB", (2, 1), "red"), dpi=(72, 72)))
    data[data.index(b"pHYs") + 4] ^= 1
    assert first_pixel(bytes(data)) == (255, 0, 0)
