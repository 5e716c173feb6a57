"""From differences to their causes."""
