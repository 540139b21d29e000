"""Whether the mixture search reaches the same maximum from every seed, and how it compares with flexmix's."""
