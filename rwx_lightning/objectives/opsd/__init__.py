"""The method: imitate good turns, and correct mistakes towards a hinted teacher."""
