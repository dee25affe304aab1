"""Follows a training loop that does not call the API.

`installer` puts it all in place:

    torch ─ torch_patches ─▶ events ─▶ loop ─▶ steps ─▶ recorder
                               ▲  └─────┴────▶ probes
                    frameworks ┘
"""
