"""Between text and tokens: chat templates, reasoning notations and a reply's text."""
