"""All of `replace_nms`: finding a host's own NMS, planning, rewriting and verifying."""
