"""The models of `make models`. To add one, define a `Model` in a module here and list it below."""

from devtools.whole_models import convolutional, experts, transformers
from devtools.whole_models.model import Model

MODELS: dict[str, Model] = {
    "llama": transformers.LLAMA,
    "gpt2": transformers.GPT2,
    "experts": experts.EXPERTS_FIRST,
    "grouped-experts": experts.GROUPS_FIRST,
    "vit": transformers.VIT,
    "convnext": convolutional.CONVNEXT,
    "resnet": convolutional.RESNET,
    "unet": convolutional.UNET,
    "nchw": convolutional.NCHW,
}
