"""What `rules.learning.non_finite` imports from here; the vocabulary is in `common.metric_names`."""

from watchtrain.common.metric_names import is_gradient_norm, is_loss, is_whole_loss, main_loss, meaning

__all__ = ["is_gradient_norm", "is_loss", "is_whole_loss", "main_loss", "meaning"]
