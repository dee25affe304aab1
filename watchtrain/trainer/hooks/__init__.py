"""Follows a training loop that does not call the API.

`standby` waits for a script to begin training, and `installer` then puts the rest in place:

    torch ─ torch_patches ─▶ events ─▶ loop ─▶ steps ─▶ recorder
                               ▲  └─────┴────▶ probes
                    frameworks ┘
"""
