"""The words that say what a value is, or whose it is. They are matched in lower case."""

# ruff: noqa: RUF001

import re
from functools import lru_cache
from typing import NamedTuple

from rwx_lightning.privacy import kinds

# The letters of scripts that put spaces between words. Any other word, such as a Chinese one, matches anywhere.
_LETTER = "[a-zß-ɏа-ё]"
_NEVER = "(?!)"
_WORD_BREAK = re.compile(r"[_-]|(?<=[a-z])(?=[A-Z])")


def _alternatives(entries: str) -> str:
    alternatives = "|".join(re.split(r",\s+", entries.strip()))
    return alternatives.replace("*", _LETTER + "{0,14}")


def any_of(words: str, endings: str = _NEVER) -> re.Pattern[str]:
    """A pattern for any of the comma-separated `words`. Each is a regular expression, but `*` means any letters.

    A word must stand whole: `pin, mobil*` matches "pin" and "mobilnummer", but not "spin". One of the `endings` may
    also end a compound, as `token` ends "authtoken".
    """
    whole_word = f"(?<!{_LETTER})(?:{_alternatives(words)})"
    return re.compile(f"(?:{whole_word}|{_alternatives(endings)})(?!{_LETTER})")


@lru_cache(maxsize=4096)
def as_words(name: str) -> str:
    """`homePhone` and `HOME_PHONE` are both "home phone"."""
    return _WORD_BREAK.sub(" ", name).lower()


@lru_cache(maxsize=8192)
def has_word(words: re.Pattern[str], keys: str) -> bool:
    """Search a passage's key or record. The answer is remembered, since logs repeat a few keys many times."""
    return bool(words.search(keys))


# Words that say what a value is.

# The labels of each kind of number.
LABELS = {
    kinds.PHONE: any_of("""
        (?:cell|home|work)?phones?, phone(?:num*|no), t[eé]l, t[eé]l[eé](?:f|ph)on*, tlf, tfno, mobil*, mob,
        m[oó]vil, cell(?! [0-9]{1,3}:), cell?ular*, handy*, rufnummer, (?:mon|son) portable, landline,
        whatsapp, wechat, viber, wa.me, fax, sms, msisdn, e164, ani, caller(?: id)?,
        (?<!api )(?<!tool )call(?:ing|back)?, ring, dial*, text(?= $),
        (?:text|reach|contact|message) (?:me|us|him|her|them), (?:me|him|her) (?:on|at), reachable,
        contact(?: number| no)?, (?:my|his|her|s|new|mobile) (?:number|no), (?:mi|mon|meu|mio) n[uú]m[eé]ro,
        (?:meine|mijn) nummer, mój numer, numaram, ll[aá]m[ae]*, appel*, rappel*, erreich*, chiam*, ligue,
        bel me, hp, điện thoại, sđt, тел, телефон*, мой номер, [пз]?[ое]?звон*, 电话, 手机, 電話, 手機, 携帯,
        联系, 連絡, 전화, 연락처, 휴대폰, 핸드폰, 제 번호, هاتف, جوال, رقمي, טלפון, मोबाइल, फ़?ोन, เบอร์, โทร"""),
    kinds.CARD: any_of("""
        (?<!gift )(?:credit|debit)?cards?, cardnum*, visa, master ?card, amex, cc, ccn, ccnum*, pan, kreditkarte*,
        karte*, tarjeta, carte, cart[aã]o, carta, карт[аыуе], 卡号, 信用卡, 银行卡, カード, 카드"""),
    kinds.BANK: any_of("""
        bank(?! [a-z]), (?<!aws )(?<!ledger )account(?=:? (?:is )?$), (?:bank|checking|savings|current) acc*,
        acc(?:oun)?t[.]? ?(?:number|num|no|#), acct?, a/c, routing, aba, sort ?code, bsb, clabe, cbu, konto*,
        blz, ifsc, transit, iban, rib, cuenta, conta, conto, compte, rekening*, сч[её]т*, [行卡]账[号户], 账户,
        口座, 계좌, 银行, 銀行, 은행"""),
    kinds.NATIONAL_ID: any_of("""
        ssn, social(?: security| insurance)?, sin, nino, ni (?:number|no), nat(?:iona)?l (?:id*|insurance),
        passport*, passeport, pas+aport[eo], reisepass*, driv(?:ers?|er's|ing) licen[cs]e,
        licen[cs]e (?:number|no), dl, tax ?(?:payer |file )?(?:id|number), i?tin, tfn, aadhaa?r, bsn, pesel,
        cpf, rg, dni, ni[efkr], curp, rut, nric, hkid, cnic, cccd, c[eé]dula, codice fiscale, personnummer,
        cpr, f[øo]dselsnummer, henkilötunnus, kimlik, steuer ?id*, *ausweis*, sozialversicherung*,
        s[eé]curit[eé] sociale, nhs, medicare, ppsn?, mrn, (?:id|identity) (?:card|number|no),
        document(?! $|/), (?:my|his|her|government|resident|[a-z]{3,9}(?:an|ish|ese|li)) id,
        my ?number card, паспорт*, снилс, инн,
        身份证, 身分證, 证件, 护照, マイナンバー, 個人番号, パスポート, 주민, 여권, आधार, هوية"""),
    kinds.THING: any_of("""
        orders?, tracking, track, invoice, ref(?:erence)?, sku, isbn, ean, upc, gtin, barcode, imei, items?, products?,
        ticket, case, claim, serial, part, model, confirmation, booking, reservation, shipment, parcel, waybill,
        transaction, ids?, timestamp, ts, created, version, build, seed, hash, batch, po, rma, flight, lot, policy,
        patent, coupon, trace, job, total, count, attendance, amount, balance, price, expression, bytes, ip, bestell*,
        rechnung*, commande, pedido, ordine, заказ*, 订单, 单号, 流水, 注文, 주문"""),
}

PASSWORD = any_of(
    """
    pass(?:wort|phrase|code)?, pwd?, psk, pin, cvv, cvc, kennwort, contraseña, clave, senha, mot de passe, mdp,
    wachtwoord, hasło, lösenord, şifre*, mật khẩu, kata sandi, парол[ьяе]м?, 密码, 密碼, パスワード, 暗証番号,
    비밀번호, 비번, كلمة (?:المرور|السر), पासवर्ड, identified by,
    (?:door|alarm|backup|recovery|security|access) codes?""",
    endings="password, passwd",
)
KEY = any_of(
    """
    (?:api|access|account|private|secret|app)?key, credentials?, bearer, basic, auth, authorization, salt,
    pepper, [a-z]{0,4}sess(?:ion)?id, session(?:_id)?(?==), cookie, sid, sig, ключ, токен, 密钥, 令牌, キー,
    トークン""",
    endings="secret, token, apikey",
)
BIRTH = any_of("""
    dob, d.o.b, birth*, dateofbirth, b.?day, born, b(?=[.] ), geb, gebur*, geboren, geboorte*, naissance,
    née? le, nac[ií]*, nasc*, nat[oa] il, cumpleaños, ssr docs, urodz*, f[öø]d[de]*, doğum, lahir, sinh, рожден*,
    родил*, 出生, 生日, 生于, 生年月日, 生まれ, 생년월일, 생일, ميلاد, जन्म""")
ADDRESS = any_of("""
    (?<!ip )(?<!mac )addr*, adr, street*, line(?= ?[12]), residence, (?:ship|deliver) to, (?<!goes )liv(?:e|es|ing) at,
    *adres*, anschrift, stra(?:ß|ss)e, calle, direcci[oó]n, domicilio, endereço, indirizzo, ulica, osoit*, адрес*,
    地址, 住址, 住所, 주소, عنوان""")
HEALTH = any_of("""
    diagnosed with, (?:i|he|she) (?:[a-z]+ ){1,3}diagnosed, diagnosticad[oa] co[nm], hiv.positive,
    (?:i|he|she) tested positive, my (?:chemo*|psychiatrist|oncologist), patient(?=(?s:.){0,300}?diagnosis),
    i (?:have|had) (?:[a-z]+ )?(?:cancer|hiv|diabetes|epilepsy|depression|schizophrenia), мой диагноз, 确诊,
    診断され""")

# Words that say whose a value is.

_DWELLS = "wohn*, woon*, bor, casa, viv[eo], mor[ao], morada, abit[ao], mieszk*, tinggal, жив[уё]*, домой"
_HOME = f"""{_DWELLS},
    home, (?:my|y?our|his|her|their|the|s) house, flat, apt, apartment, driveway, lives?, living, stays, resid*,
    mov(?:ed|ing) to, j'habite, chez, 自宅, 我家, 집"""
DWELLS = any_of(_DWELLS)  # "I live", in the languages that put the house number last.
HOME = any_of(_HOME)
PRIVATE = any_of(f"""{_HOME},
    my, our, mine, i was, i am, i'?m, (?<!tell )me, we, your?, leave, parcel, package, neighbou?r, ship*, deliver*,
    dispatched, billing, mailing, send, sent, order, customers?, patients?, employees?, tenant, landlord, guest,
    passengers?, travell?er, applicant, candidate, client, student, member, policyholder, recipient, dependent, hire,
    users?, caller, verif*, qualif*, eligib*, fare, pension, insur*, attest*, *antrag*, asegurad[oa],
    (?:first|last|full) ?name, d.?o.?b, bday, mrs?, ms, herrn?, frau, madame, monsieur, daughter, son, wife, husband,
    child, mother, father, я, меня, вас, мо[йяюе]*, ich, mein*, mis?, soy, au nom de, nas?c[ií], je, j'ai, mon, ma,
    meu, minha, sono, mio, mia, ik, mijn, jag, saya, tôi, tarihim, urodził[ae]m, 我, 私, 僕, 娘, 息子, 届け, 收货,
    寄到, 患者, 客户, 제, 저는, 배송""")
PUBLIC_ROLE = any_of("""
    (?<=[0-9][)] )(?:is|was) (?:an?|the), president, minister, senator, politician, singer, actor, actress,
    author, writer, physicist, scientist, painter, composer, footballer, player, ceo, article, sources,
    encyclop*, wiki*, biography, occupation, sport, known for, nobel, prize, awards?, died, famous, fictional,
    company""")
PUBLIC_PLACE = any_of("""
    muse[uo]*, musée, gallery, library, hotel, restaurant, caf[eé], bakery, pharmacy, offices?, headquarter*, hq,
    stores?, shop, branch, warehouse, factory, department, building, hall, palace, cent(?:er|re), tower, landmark,
    station, company, corporat*, stadium, airport, hospital, clinic, university, school, embassy, theat(?:er|re),
    opera, cathedral, church, venue, conference, market, business, inc, ltd, llc, gmbh, corp, plc, vendor, white house,
    rating, hours, website, category, cuisine, place id, opens?, stars, visitors, tourists?, observatory,
    [a-z]{0,9}amt, sitz, filiale, rathaus, siège, sede, tienda, музе*, офис*, 位于, 博物, 公司, 总部, 大学, 酒店, 大厦,
    门店, 本社, 会社, タワー, 美術館, 駅, 본사, 박물관, 시청""")

# Words that leave a label's meaning as it is: a "phone number" is a phone, and a "phone charger" is not.
QUALIFIER = (
    "values?|val|text|data|numbers?|num|no|nr|nbr|date|raw|full|formatted|national|international|local"
    "|subscriber|account|primary|secondary|alt|home|work|day|new|old|current|default"
    "|lines?|parts|digits|list|info|details|code"
)
ONLY_QUALIFIERS = re.compile(
    rf"(?:[\W\d]|[^ -ɏ]|(?:{QUALIFIER})\b)*+"  # Signs, digits, other scripts and qualifiers: " number 2"
    r"(?:(?:of|de|for|on) .*)?"  # " of the customer"
)

# A label before another noun only describes that noun, as in "birth rate" and "phone sales".
NEXT_NOUN = re.compile(rf" (?!(?:{QUALIFIER}|with|that|from|here|please|lautet|\w+ed)\b)[a-z]{{4}}")


class Label(NamedTuple):
    """A label in some words. In "my phone is", the kind is a phone and the words after it are " is"."""

    kind: str
    words_after: str


def last_label(words: str) -> Label | None:
    """The label that ends last. Of two that end together the longer counts, so "tax id" outranks "id"."""
    candidates = []
    for kind, labels in LABELS.items():
        for match in labels.finditer(words):
            candidates.append((match.end(), len(match[0]), kind))
    if not candidates:
        return None
    end, _, kind = max(candidates)
    return Label(kind, words[end:])


@lru_cache(maxsize=4096)
def label_of_key(key: str) -> str | None:
    """The kind of number in a field, by its key's last noun: a phone in "home phone 2", none in "phone charger"."""
    label = last_label(key)
    if label and ONLY_QUALIFIERS.fullmatch(label.words_after):
        return label.kind
    return None
