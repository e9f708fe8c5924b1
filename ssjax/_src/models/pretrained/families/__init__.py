"""One file for each family of pretrained models. `layout.FAMILIES` lists them."""
