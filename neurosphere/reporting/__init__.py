"""What the HTML reports share: the page, its pictures and the anatomical planes."""
