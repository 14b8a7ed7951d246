"""The shapes of image, audio and Fourier ops."""

from collections.abc import Callable

from graphwright.ir import Node, Value
from graphwright.ir.shapes import PartialShape
from graphwright.ops.index_vectors import known_items, known_size
from graphwright.ops.registry import declare
from graphwright.ops.shape_math import Sizes, same_shape, with_rank


def _positive(sizes: Sizes) -> Sizes:
    return [None if isinstance(size, int) and size <= 0 else size for size in sizes]


# Images


def _resize_shape(node: Node, images: Value, size: Value, *options: Value) -> PartialShape:
    batch, _, _, channels = with_rank(images, 4)
    return [batch, *_positive(known_items(size, 2)), channels]


def _resize_gradient_shape(node: Node, gradient: Value, original: Value) -> PartialShape:
    return with_rank(original, 4)


def _crop_shape(node: Node, image: Value, boxes: Value, owners: Value, size: Value) -> PartialShape:
    count = boxes.shape[0] if boxes.shape and boxes.shape[1:] == (4,) else None
    return [count, *_positive(known_items(size, 2)), with_rank(image, 4)[3]]


def _suppression_shape(node: Node, *inputs: Value) -> PartialShape:
    return [known_size(inputs[2]) if node.get("pad_to_max_output_size") else None]


def _counted_suppression_shape(node: Node, *inputs: Value) -> list[PartialShape]:
    return [*[_suppression_shape(node, *inputs)] * (len(node.outputs) - 1), ()]


def _decoded_image_shape(node: Node, *inputs: Value) -> PartialShape:
    return [None, None, node["channels"] or None]


declare(
    "ResizeBilinear ResizeBicubic ResizeArea ResizeNearestNeighbor ResizeNearestNeighborGrad"
    " ScaleAndTranslate",
    shape=_resize_shape,
)
declare("ResizeBilinearGrad ResizeBicubicGrad", shape=_resize_gradient_shape)
declare("CropAndResize", shape=_crop_shape)
declare("NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3", shape=_suppression_shape)
declare("NonMaxSuppressionV4 NonMaxSuppressionV5", shape=_counted_suppression_shape)
declare("DecodeJpeg DecodePng", shape=_decoded_image_shape)
declare("RGBToHSV HSVToRGB AdjustContrastv2 AdjustHue AdjustSaturation", shape=same_shape)


# Audio


def _decoded_wav_shape(node: Node, contents: Value) -> list[PartialShape]:
    return [_positive([node["desired_samples"], node["desired_channels"]]), ()]


def _spectrogram_shape(node: Node, audio: Value) -> PartialShape:
    samples, channels = with_rank(audio, 2)
    window = node["window_size"]
    frames = max((samples - window) // node["stride"] + 1, 0) if isinstance(samples, int) else None
    fft_length = 1 << (window - 1).bit_length()
    return [channels, frames, fft_length // 2 + 1]


def _mfcc_shape(node: Node, spectrogram: Value, rate: Value) -> PartialShape:
    return [*with_rank(spectrogram, 3)[:2], *_positive([node["dct_coefficient_count"]])]


declare("DecodeWav", shape=_decoded_wav_shape)
declare("AudioSpectrogram", shape=_spectrogram_shape)
declare("Mfcc", shape=_mfcc_shape)


# Fourier transforms


def _real_fft_shape(rank: int, forward: bool) -> Callable[..., PartialShape]:
    def shape(node: Node, x: Value, lengths: Value) -> PartialShape:
        if x.shape is None:
            return None
        *sizes, last = _positive(known_items(lengths, rank))
        if forward:
            last = last // 2 + 1 if isinstance(last, int) else None
        return [*x.shape[:-rank], *sizes, last]

    return shape


for _rank, _suffix in enumerate(("", "2D", "3D"), 1):
    declare(f"FFT{_suffix} IFFT{_suffix}", shape=same_shape)
    declare(f"RFFT{_suffix}", shape=_real_fft_shape(_rank, forward=True))
    declare(f"IRFFT{_suffix}", shape=_real_fft_shape(_rank, forward=False))
