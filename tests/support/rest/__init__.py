"""A stand-in for Milvaion's REST API, with its quirks, served over HTTP on loopback.

It plays one of two servers. MAY is version 1.1.1 of May 2026, and answers as that server was seen
to. LATE is the server of November 2026, and follows its source.
"""

MAY, LATE = "may", "late"
