import numpy as np
from ops.cases import Case, floats

IMAGES, BOXES, SCORES = floats(2, 6, 7, 3), floats(5, 4), floats(5)
PIXELS = np.zeros((4, 5, 3), np.uint8)
WAV = Case("EncodeWav", floats(50, 2), 16000)
SPECTRUM = floats(2, 4, 7, 9).astype(np.complex64)


def images():
    for kind in ["Bilinear", "Bicubic", "Area", "NearestNeighbor", "NearestNeighborGrad"]:
        yield Case(f"Resize{kind}", IMAGES, [4, 9])
    for kind in ["Bilinear", "Bicubic"]:
        yield Case(f"Resize{kind}Grad", IMAGES, floats(2, 4, 5, 3))
    yield Case("ScaleAndTranslate", IMAGES, [4, 9], [1.0, 1.0], [0.0, 0.0])
    yield from (Case("CropAndResize", IMAGES, BOXES[:n], [0] * n, [4, 9]) for n in (0, 5))
    yield from (Case(op, IMAGES) for op in ["RGBToHSV", "HSVToRGB"])
    yield from (Case(f"Adjust{kind}", IMAGES, 0.5) for kind in ["Contrastv2", "Hue", "Saturation"])
    for kind in ["Jpeg", "Png"]:
        for channels in 0, 1, 3:
            yield Case(f"Decode{kind}", Case("EncodePng", PIXELS), channels=channels, dynamic=True)


def suppressions():
    for version, thresholds in ("", []), ("V2", [0.5]), ("V3", [0.5, 0.0]):
        yield Case(f"NonMaxSuppression{version}", BOXES, SCORES, 7, *thresholds, dynamic=True)
    for pads in False, True:
        for version, thresholds in ("V4", [0.5, 0.0]), ("V5", [0.5, 0.0, 0.0]):
            options = {"pad_to_max_output_size": pads, "dynamic": not pads}
            yield Case(f"NonMaxSuppression{version}", BOXES, SCORES, 7, *thresholds, **options)


def transforms():
    for suffix, lengths in ("", [9]), ("2D", [3, 8]), ("3D", [2, 7, 5]):
        yield Case(f"FFT{suffix}", SPECTRUM)
        yield Case(f"IFFT{suffix}", SPECTRUM)
        yield Case(f"RFFT{suffix}", SPECTRUM.real, lengths)
        yield Case(f"IRFFT{suffix}", SPECTRUM, lengths)
    yield Case("RFFT", floats(2, 0), [0], dynamic=True)
    yield Case("RFFT", floats(2, 0), [4])


CASES = [
    *images(),
    *suppressions(),
    *transforms(),
    Case("DecodeWav", WAV, dynamic=True),
    Case("DecodeWav", WAV, desired_samples=70, desired_channels=1),
    *(
        Case("AudioSpectrogram", floats(samples, 2), window_size=window, stride=7)
        for samples, window in [(100, 16), (100, 20), (20, 20), (19, 20), (3, 20)]
    ),
    Case("Mfcc", np.abs(floats(2, 3, 257)), 16000, dct_coefficient_count=11),
]
