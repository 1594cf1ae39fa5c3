"""What the user of these tests says, with what it means to the scripted reader."""

from tests.profile.scripted import fact, line, request

PORTO = fact("I live in Porto.", "place", "Porto", replaces=0.3)
PORTO_AGAIN = fact("Home for me is Porto.", "place", "Porto", replaces=0.3)
INVICTA = fact("The Invicta is my city.", "place", "Invicta", value="Porto")  # Porto, in none of its words
LISBON = fact("I moved to Lisbon.", "place", "Lisbon", replaces=1)
BERLIN = fact("I moved to Berlin.", "place", "Berlin", replaces=1)
STIRLING = fact("finally unpacked the last box here in Stirling", "place", "Stirling", replaces=0.3)
IN_PORTO = fact("Lives in Porto.", "place", "Porto", replaces=0.3)  # as a note has it
IN_GAIA = fact("Lives in Gaia.", "place", "Gaia", replaces=0.3)
IN_STIRLING = fact("Lives in Stirling.", "place", "Stirling", replaces=0.3)
TRIP = fact("we're in Madeira till Sunday", "place", "Madeira", days=4, replaces=1)

DRUG = fact("I take sertraline.", "medicine", "sertraline")
LITHIUM = fact("I'm on lithium.", "medicine", "lithium", replaces=0)
ALLERGY = fact("I'm allergic to penicillin.", "allergy", "penicillin")
ASTHMA = fact("I have asthma.", "condition", "asthma")
DOG = fact("We have a beagle called Pico.", "pets", "beagle", role="beagle", name="Pico")
BANK = fact("I work at Norte Bank.", "job", "Norte Bank")
ALDER = fact("I actually work at Alder Labs.", "job", "Alder Labs", replaces=1)

BULLETS = line("Always answer in bullet points.", "instruction", "layout", "bullet", replaces=1)
PROSE = line("From now on, write in prose.", "instruction", "layout", "prose", replaces=1)
METRIC = line("Use metric units from now on.", "instruction", "units", "metric")

FORGET_MEDICATION = request("Please forget what I said about my medication.", "my medication", "medicine")
FORGET_JOB = request("Please forget what I told you about my job.", "my job", "job")
FORGET_THAT = line("Please remove that from your memory.", "forget_last")
FORGET_ALL = line("Please forget everything you know about me.", "forget_all")
