"""Stand-ins for other libraries' tensors."""


class Foreign:
    """A tensor that offers nothing but DLPack."""

    def __init__(self, inner, device=1):
        self.inner, self.device = inner, device

    def __dlpack_device__(self):
        return (self.device, 0)

    def __dlpack__(self, **options):
        return self.inner.__dlpack__(**options)


class Unversioned(Foreign):
    def __dlpack__(self):
        return self.inner.__dlpack__()
