import torch

from slowvid.engine.step.parallel import _match_gradient_strides
from slowvid.models.conv import Conv3d


def test_gradients_get_their_weights_strides_and_keep_their_values():
    net = torch.nn.Sequential(Conv3d(8, 8, 1), Conv3d(8, 8, 3, groups=8), Conv3d(8, 4, (1, 3, 3)))
    clips = torch.randn(16, 8, 3, 5, 5)
    net(clips).sum().backward()
    expected = [weight.grad for weight in net.parameters()]
    net.zero_grad()
    _match_gradient_strides(net)
    net(clips).sum().backward()
    for weight, gradient in zip(net.parameters(), expected, strict=True):
        assert torch.equal(weight.grad, gradient) and weight.grad.stride() == weight.stride()
