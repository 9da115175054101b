"""The ways in for speakers: a page, and spreadsheets. Both collect corrections and blind ratings."""
