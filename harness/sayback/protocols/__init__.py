"""Speaking to engines. Nothing here starts one."""
