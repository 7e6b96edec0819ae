"""Job processes on Linux and macOS, where a template starts, reaps and kills them."""
