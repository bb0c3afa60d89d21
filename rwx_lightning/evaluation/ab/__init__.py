"""`task=ab`: did the treatment change the rate of tool failures, or of dissatisfaction?"""
