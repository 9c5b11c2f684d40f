"""The guard, which keeps captions to what the aspects support, and to the user's bans and limits.

`claims` reads what a text claims, and `lexicon` compares that with a product's aspects. `constraints` joins this check
with all the others. `repair` cuts out the phrases that break one, and `facts` keeps a rewording from adding a fact.
`keywords` puts in the words that the user requires.
"""
