"""The classes that most plugins extend: each stages what a small hook returns."""
