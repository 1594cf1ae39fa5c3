"""The form of a text, and never its meaning: sentences, words, stems and dates."""
