"""Reading jets with the options that a model's training jets were read with."""
