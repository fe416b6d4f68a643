"""The example pipelines, packaged so that `towpath demo` finds them."""
