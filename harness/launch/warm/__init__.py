"""The parts of warm starts: programs, what they import, fork servers, and a run's children."""
