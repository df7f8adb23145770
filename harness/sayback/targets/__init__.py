"""Speaking to engines, one module for each wire protocol, and starting them."""
