"""The dashboard: pages rendered on the server, and a little script that keeps them fresh.

site       a request's way through access, forms and errors
routes     which page or action a path names
visit      one request, as a page sees it
cookies    sessions, and the token against forged forms
memo       slow readings, shared between viewers and renewed in the background
foreground pages go ahead of long readings
census     the readings: counts by queue, and failures by kind
finding    what a search matches, and running one in the background
bulk       counting the jobs of a search, and then changing exactly those
charts     the geometry of the charts
wording    numbers and times in words
pages      one module for each part of the menu
"""
