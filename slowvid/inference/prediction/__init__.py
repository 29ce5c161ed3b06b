"""The parts of `slowvid predict`: the loop over videos, and the tables and videos it writes."""
